"""Exact counts and sums over each row's past, for one kind of key.

Every key's times are laid end to end on one Int64 axis. A window is then two lookups in a sorted
column and the difference of a cumulative sum, with no grouping, and only for the rows that want
it. All totals are integers, so they do not depend on where the history starts or how it is cut.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

HOUR = 3_600_000_000  # Times are in microseconds.
DAY = 24 * HOUR
WINDOWS = {"1h": HOUR, "1d": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
LONGEST = WINDOWS["30d"]
AMOUNT_WINDOWS = ("1d", "7d", "30d")
REPORT_WINDOWS = ("7d", "30d")
RATE_WINDOWS = ("1d", "7d", "30d")

_LOWEST = -(2**63)
_MAXIMA = ("latest", "largest_7d")  # Every other total of transactions is a sum.


@dataclass(frozen=True)
class Axis:
    """A stretch of the number line for each key, covering the times `start` to `end`."""

    keys: pl.Series
    start: int
    end: int

    @classmethod
    def around(cls, wanted: pl.DataFrame, lookback: int) -> "Axis":
        """Make the axis that holds these rows and all that they can see."""
        first, last = wanted.select(first=pl.min("time"), last=pl.max("time")).row(0)
        return cls(wanted["key"].unique(), first - lookback, last)

    @property
    def fits(self) -> bool:
        """Whether every position is an Int64, with room to add a window to it."""
        return len(self.keys) * (self.end - self.start + 1) < 2**62

    def place(self, rows: pl.LazyFrame) -> pl.DataFrame:
        """Keep the rows that lie on the axis, sorted by their position `at`."""
        stretch = pl.int_range(len(self.keys), eager=True) * (self.end - self.start + 1)
        return (
            rows.filter(pl.col("time").is_between(self.start, self.end))
            .join(pl.LazyFrame({"key": self.keys, "stretch": stretch}), on="key")
            .with_columns(at=pl.col("stretch") + (pl.col("time") - self.start))
            .drop("key", "stretch")
            .collect(engine="in-memory")
            .sort("at")
        )


def totals(
    axis: Axis,
    wanted: pl.DataFrame,
    chunks: Iterable[pl.LazyFrame],
    frauds: pl.LazyFrame,
    delay: int | None,
) -> pl.DataFrame:
    """Total up the past of each wanted row.

    Args:
        axis: Made around `wanted`.
        wanted: Rows with `key`, `time` and `amount`. Other columns are passed through.
        chunks: All transactions, with the same columns, in one or more pieces. Only one piece is
            in memory at a time, so a key may have any number of rows.
        frauds: The frauds among them, with `key`, `time` and `known`.
        delay: The label delay, or None to leave out all that comes from labels.

    Returns:
        The wanted rows in another order, with the columns that the catalog's formulas read.
    """
    rows = axis.place(wanted.lazy())
    at = rows["at"]
    spans: dict[str, tuple[pl.Series, pl.Series]] = {}
    if delay is not None:
        rows = rows.hstack(_frauds(axis, at, frauds, delay))
        settled, after = at - delay, rows["last_fraud"] + 1
        spans = {f"settled_{name}": (settled - WINDOWS[name], settled) for name in RATE_WINDOWS}
        spans["in_run"] = (rows["first_fraud"], after)
        spans["after_run"] = (after, settled.clip(lower_bound=pl.lit(after)))

    parts = (_transactions(at, axis.place(chunk), spans) for chunk in chunks)
    total = next(parts)
    for part in parts:
        total = total.select(
            pl.max_horizontal(name, part[name]) if name in _MAXIMA else pl.col(name) + part[name]
            for name in total.columns
        )
    return rows.hstack(total)


def _led_by(first: int, values: pl.Series) -> pl.Series:
    """Put a value in front, so that item `i` speaks of the first `i` items."""
    return pl.concat([pl.Series([first], dtype=values.dtype), values], rechunk=True)


def _transactions(
    at: pl.Series, past: pl.DataFrame, spans: dict[str, tuple[pl.Series, pl.Series]]
) -> pl.DataFrame:
    """Total the transactions in each window before `at`, and count those in each span."""
    before = past["at"].search_sorted
    end = before(at, "left")
    starts = {name: before(at - length, "left") for name, length in WINDOWS.items()}
    found = {f"rows_{name}": end - start for name, start in starts.items()}
    found |= {name: before(to, "left") - before(of, "left") for name, (of, to) in spans.items()}
    found["latest"] = _led_by(-1, past["at"]).gather(end)

    amount = past["amount"].fill_null(0).cast(pl.Int128)
    for total, values, windows in (
        ("amounts", past["amount"].is_not_null(), AMOUNT_WINDOWS),
        ("sum", amount, AMOUNT_WINDOWS),
        ("squares", amount * amount, ("30d",)),
    ):
        running = _led_by(0, values.cum_sum())
        to_end = running.gather(end)
        found |= {f"{total}_{name}": to_end - running.gather(starts[name]) for name in windows}
    found["largest_7d"] = _largest(at, past, WINDOWS["7d"])
    return pl.DataFrame(found)


def _largest(at: pl.Series, past: pl.DataFrame, window: int) -> pl.Series:
    """Find the largest amount in the window before each position; null where there is none."""
    asking = at.to_frame().with_columns(amount=pl.lit(_LOWEST, pl.Int64))
    both = past.select("at", "amount").drop_nulls().merge_sorted(asking, "at")
    largest = pl.col("amount").rolling_max_by("at", f"{window}i", closed="left")
    found = both.select(largest.filter(pl.col("amount") == _LOWEST))
    return found.select(pl.when(pl.col("amount") > _LOWEST).then("amount")).to_series()


def _frauds(axis: Axis, at: pl.Series, frauds: pl.LazyFrame, delay: int) -> pl.DataFrame:
    """Total the frauds that each position may know of.

    `first_fraud` and `last_fraud` mean nothing where `frauds_30d` is 0.
    """
    lookback = LONGEST + delay
    # Even a fraud known at once is seen only by strictly later rows.
    wait = (pl.col("known") - pl.col("time")).clip(lower_bound=1)
    placed = axis.place(
        frauds.select("key", "time", wait=wait).filter(
            pl.col("wait") <= lookback, pl.col("time") + pl.col("wait") <= axis.end
        )
    ).with_columns(known=pl.col("at") + pl.col("wait"))

    def count(oldest: pl.Expr) -> pl.Series:
        """Count the known frauds, each until it is older than `oldest`."""
        lives = placed.filter(pl.col("wait") <= oldest).select(
            pl.col("known").sort(),
            # Clipped, so that a fraud never reaches into the next key's stretch.
            last=(pl.col("at") + pl.min_horizontal(oldest, axis.end - pl.col("time"))).sort(),
        )
        return lives["known"].search_sorted(at, "right") - lives["last"].search_sorted(at, "left")

    found = {f"frauds_{name}": count(pl.lit(delay + WINDOWS[name])) for name in RATE_WINDOWS}
    found["young_frauds"] = count(pl.lit(delay))
    for name in REPORT_WINDOWS:
        found[f"reported_{name}"] = count((pl.col("wait") + WINDOWS[name]).clip(None, lookback))

    by_known = placed.sort("known")
    reports = by_known["known"].search_sorted(at, "right")
    found["last_fraud"] = _led_by(-1, by_known["at"].cum_max()).gather(reports)
    found["first_fraud"] = _first_known(at, placed, lookback)
    return pl.DataFrame(found)


def _first_known(at: pl.Series, frauds: pl.DataFrame, lookback: int) -> pl.Series:
    """Find the oldest fraud in the lookback that is known at each position.

    Reports come out of order, so this skips the frauds not yet known, in strides that halve.
    """
    index = frauds["at"].search_sorted(at - lookback, "left")
    most = pl.select(pl.lit(frauds["at"].search_sorted(at, "left") - index).max()).item()
    # soonest[n][i] is the first report among the 2**n frauds from i. The last item ends a search.
    soonest = [frauds["known"].extend_constant(-1, 1).rechunk()]
    while (stride := 2 ** (len(soonest) - 1)) * 2 < most:
        ahead = soonest[-1].shift(-stride, fill_value=-1)
        soonest.append(soonest[-1].clip(upper_bound=pl.lit(ahead)))
    for level, known in reversed(list(enumerate(soonest))):
        index += (known.gather(index) > at).cast(index.dtype) * 2**level
    return frauds["at"].extend_constant(2**62, 1).gather(index)
