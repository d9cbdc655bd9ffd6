"""The reference: what the training data looked like, and how far it moved on ordinary days."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import polars as pl

from fraudbatch.columns import AMOUNT, PROBABILITY, TIME, WEIGHT
from fraudbatch.metrics.drift.bins import (
    Bins,
    CategoryBins,
    NumberBins,
    category_bins,
    number_bins,
    plain,
    quantiles,
)
from fraudbatch.metrics.drift.flag_rate import FlagReference, flag_reference
from fraudbatch.metrics.drift.periods import Periods, rows_by_hour
from fraudbatch.metrics.drift.shares import Array

_SCORE_SAMPLE = 10_000


class Usual(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column's usual values. The quantiles are None for categories and for an empty column."""

    missing: float
    low: float | None = None  # 5%
    median: float | None = None
    high: float | None = None  # 95%
    shares: dict[str, float] = {}  # Frequent categories, as shares of all rows.


class Column(msgspec.Struct, frozen=True):
    """One tested column."""

    name: str
    source: str  # Its name in a frame.
    importance: float
    bins: Bins
    counts: list[int]
    packed_ranges: bytes  # As float16: these are most of a reference's size.

    @property
    def ordered(self) -> bool:
        return isinstance(self.bins, NumberBins)

    def ranges(self) -> Array:
        """Give each watched share's low and high over days, then its low and high over hours."""
        return np.frombuffer(self.packed_ranges, "<f2").reshape(4, -1).astype(float)


class Reference(msgspec.Struct, frozen=True):
    """The distributions that drift is measured against. It holds no rows and no rare values."""

    rows: int
    days: int  # Whole days covered; 0 with no time.
    hours: list[int]  # Rows by hour of the day.
    amount: str | None
    columns: list[Column]  # The tested inputs, the amount and the probabilities.
    summaries: dict[str, Usual]
    flags: FlagReference

    def usual(self, column: str) -> Usual:
        """Give the usual values of a model input or of the amount."""
        return self.summaries[column]


def build_reference(
    frame: pl.DataFrame,
    *,
    columns: Sequence[str],
    untested: Sequence[str],
    amount: str | None,
    importance: Mapping[str, float],
    scores: pl.DataFrame,
    total_rows: int,
    categories: Mapping[str, Sequence[str]],
) -> Reference:
    """Summarise the training data.

    Args:
        frame: The training rows or an even sample, in file order and without warm-up days. It
            holds the model's inputs (Float32 or String), TIME and AMOUNT.
        columns: All model inputs.
        untested: The inputs that are clocks or ids, which are summarised and never tested.
        amount: The amount column's name, which need not be a model input.
        importance: Each input's share of the model's total gain.
        scores: A weighted sample of out-of-sample scores: TIME, PROBABILITY and WEIGHT.
        total_rows: The number of training rows before sampling.
        categories: The values that the model knows, for each category column.
    """
    sources = {name: name for name in columns}
    if amount is not None:
        sources.setdefault(amount, AMOUNT)
    periods = Periods(frame[TIME])
    summaries, tested = {}, []
    for name, source in sources.items():
        if frame.schema[source] == pl.String:
            bins, counts, ranges, summaries[name] = _categories(
                frame[source], categories.get(name, ()), periods
            )
        else:
            bins, counts, ranges, summaries[name] = _numbers(frame[source], periods)
        if name not in untested:
            tested.append(_column(name, source, importance.get(name, 0), bins, counts, ranges))
    if scores.height:
        tested.append(_probabilities(scores))
    return Reference(
        rows=total_rows,
        days=periods.whole_days,
        hours=rows_by_hour(frame[TIME]).tolist(),
        amount=amount,
        columns=tested,
        summaries=summaries,
        flags=flag_reference(scores),
    )


def _column(
    name: str, source: str, importance: float, bins: Bins, counts: Array, ranges: Array
) -> Column:
    whole = counts.round().astype(int).tolist()
    return Column(name, source, float(importance), bins, whole, ranges.astype("<f2").tobytes())


def _numbers(values: pl.Series, periods: Periods) -> tuple[Bins, Array, Array, Usual]:
    numbers = values.cast(pl.Float32).to_numpy()
    ordered = np.sort(numbers[np.isfinite(numbers)])
    bins = number_bins(ordered)
    placed = bins.place(values)
    counts = np.bincount(placed, minlength=bins.size)
    usual = Usual(missing=float(counts[-1] / max(len(values), 1)))
    if len(ordered):
        low, median, high = map(plain, quantiles(ordered, np.array([0.05, 0.5, 0.95])))
        usual = Usual(usual.missing, low, median, high)
    return bins, counts, periods.ranges(placed, bins.size, ordered=True), usual


def _categories(
    values: pl.Series, known: Sequence[str], periods: Periods
) -> tuple[Bins, Array, Array, Usual]:
    bins: CategoryBins
    bins, novelty = category_bins(values, known)
    placed = bins.place(values)
    counts = np.bincount(placed, minlength=bins.size)
    ranges = periods.ranges(placed, bins.size, ordered=False)
    # Training rows have all been seen, whereas some fresh rows pass from rare to unseen.
    ranges[1::2, bins.unseen + 1] += novelty
    ranges[0::2, bins.rare + 1] -= novelty
    shares = (counts / max(len(values), 1)).tolist()
    usual = Usual(missing=shares[-1], shares=dict(zip(bins.frequent, shares, strict=False)))
    return bins, counts, ranges.clip(0, 1), usual


def _probabilities(scores: pl.DataFrame) -> Column:
    values = scores[PROBABILITY].cast(pl.Float32)
    weights = scores[WEIGHT].cast(pl.Float64).to_numpy()
    levels = (np.arange(_SCORE_SAMPLE) + 0.5) / _SCORE_SAMPLE
    bins = number_bins(
        np.quantile(values.to_numpy(), levels, weights=weights, method="inverted_cdf")
    )
    placed = bins.place(values)
    # Scaled so that the counts add up to the sample's effective size (Kish).
    weights = weights * weights.sum() / (weights**2).sum()
    ranges = Periods(scores[TIME]).ranges(placed, bins.size, ordered=True, weights=weights)
    counts = np.bincount(placed, weights, bins.size)
    return _column(PROBABILITY, PROBABILITY, 0, bins, counts, ranges)
