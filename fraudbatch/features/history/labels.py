"""What each row may know of the frauds before it, when reports come late and out of order.

A fraud counts from the moment it is known. Any other row is presumed genuine once it is *settled*:
older than the label delay.
"""

import polars as pl

from fraudbatch.features.history.axis import LONGEST, WINDOWS, Axis, led_by

REPORT_WINDOWS = ("7d", "30d")
RATE_WINDOWS = ("1d", "7d", "30d")

_FAR = 2**62  # Beyond every position.


class Labels:
    """The frauds on an axis, as seen from each position in `at`."""

    def __init__(self, axis: Axis, at: pl.Series, frauds: pl.LazyFrame, delay: int) -> None:
        self._at, self._delay, self._lookback = at, delay, LONGEST + delay
        self._settled, self._oldest = at - delay, at - self._lookback
        # Even a fraud known at once is seen only by strictly later rows.
        wait = (pl.col("known") - pl.col("time")).clip(lower_bound=1)
        self._frauds = axis.place(frauds.with_columns(wait=wait)).with_columns(
            known=pl.col("at") + pl.col("wait"), room=axis.end - pl.col("time")
        )
        # Reports with no `room` would land in the next key's stretch, and no row here sees them.
        self._seen = self._frauds.filter(pl.col("wait") <= pl.col("room")).sort("known")
        reports = self._seen["known"].search_sorted(at, "right")
        self._last = led_by(-1, self._seen["at"].cum_max()).gather(reports)
        self._first = self._first_known(self._oldest)

    def among(self, past: pl.DataFrame) -> dict[str, pl.Series]:
        """Total some of the transactions over the spans that labels define."""

        def before(position: pl.Series) -> pl.Series:
            return past["at"].search_sorted(position, "left").cast(pl.Int64)

        settled = before(self._settled)
        genuine = past.select(pl.when(pl.col("known").is_null()).then("at").otherwise(-1).cum_max())
        return {
            **{f"settled_{w}": settled - before(self._settled - WINDOWS[w]) for w in RATE_WINDOWS},
            "first_to_last_fraud": before(self._last + 1) - before(self._first),
            "last_genuine": led_by(-1, genuine.to_series()).gather(settled),
        }

    def totals(self, among: pl.DataFrame) -> dict[str, pl.Series]:
        """Total the known frauds, given what `among` found in all the transactions.

        The first and last fraud mean nothing where `frauds_30d` is 0, nor does `run_start` where
        `run_frauds` is.
        """
        found = {f"frauds_{w}": self._count(pl.lit(self._delay + WINDOWS[w])) for w in RATE_WINDOWS}
        for window in REPORT_WINDOWS:
            age = (pl.col("wait") + WINDOWS[window]).clip(upper_bound=self._lookback)
            found[f"reported_{window}"] = self._count(age)
        young = self._count(pl.lit(self._delay))

        before = self._frauds["at"].search_sorted
        settled = before(self._settled, "left")
        unknown = self._last_unknown(settled)
        genuine = pl.select(pl.max_horizontal(among["last_genuine"], unknown, self._oldest - 1))
        since = genuine.to_series() + 1
        return found | {
            "young_frauds": young,
            "first_fraud": self._first,
            "last_fraud": self._last,
            "last_genuine": since - 1,
            "run_start": self._first_known(since),
            "run_frauds": settled - before(since, "left") + young,
        }

    def _count(self, age: pl.Expr) -> pl.Series:
        """Count the known frauds, each until it is older than `age`."""
        lives = self._seen.filter(pl.col("wait") <= age).select(
            "known", last=(pl.col("at") + pl.min_horizontal(age, "room")).sort()
        )
        begun = lives["known"].search_sorted(self._at, "right")
        return begun - lives["last"].search_sorted(self._at, "left")

    def _first_known(self, since: pl.Series) -> pl.Series:
        """Find the oldest known fraud at or after each position."""
        at, known = self._frauds["at"], self._frauds["known"]
        start, stop = at.search_sorted(since, "left"), at.search_sorted(self._at, "left")
        return at.extend_constant(_FAR, 1).gather(_first_at_most(known, self._at, start, stop))

    def _last_unknown(self, settled: pl.Series) -> pl.Series:
        """Find the latest fraud that is not yet known among the first `settled`."""
        at, known = self._frauds["at"], self._frauds["known"]
        start, stop = len(at) - settled, len(at) - at.search_sorted(self._oldest, "left")
        index = _first_at_most(-known.reverse(), -self._at - 1, start, stop)
        return at.reverse().extend_constant(-1, 1).gather(index)


def _first_at_most(
    values: pl.Series, limit: pl.Series, start: pl.Series, stop: pl.Series
) -> pl.Series:
    """Find the first value from each `start` that is at most `limit`, in strides that halve.

    Where there is none before `stop`, the index is at or after `stop`.
    """
    most = pl.select(pl.lit(stop - start).max()).item()
    # least[n][i] is the least of the 2**n values from i. The added value ends every search.
    least = [values.extend_constant(-_FAR - 1, 1).rechunk()]
    while (stride := 2 ** (len(least) - 1)) * 2 <= most:
        ahead = least[-1].shift(-stride, fill_value=-_FAR - 1)
        least.append(least[-1].clip(upper_bound=pl.lit(ahead)))
    # Most rows have no fraud to search.
    asking = (start < stop).arg_true()
    index, limit = start.gather(asking), limit.gather(asking)
    for level, table in reversed(list(enumerate(least))):
        index += (table.gather(index) > limit).cast(index.dtype) * 2**level
    return start.clone().scatter(asking, index)
