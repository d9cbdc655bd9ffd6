"""The days and hours of the training data, over which ordinary movement is measured."""

import numpy as np
import polars as pl

from fraudbatch.metrics.drift.shares import Array, proportions, true_range, watched

UNTIMED_BLOCKS = 12
WHOLE_DAY = 0.8  # A whole day's rows span the hours that carry this share of the traffic.


def epoch_hours(times: pl.Series) -> Array:
    """Number the hour of each time that is not null."""
    return times.drop_nulls().to_numpy().astype("datetime64[h]").astype(np.int64)


def rows_by_hour(times: pl.Series, weights: Array | None = None) -> Array:
    """Count rows by hour of the day. Rows with no time are left out."""
    if weights is not None:
        weights = weights[times.is_not_null().to_numpy()]
    return np.bincount(epoch_hours(times) % 24, weights, minlength=24)


class Periods:
    """Groups rows by hour and by day. With no time, blocks in file order stand in for hours."""

    def __init__(self, times: pl.Series) -> None:
        timed = times.is_not_null().to_numpy()
        self._days: list[Array] = []
        self._hours: list[Array] = []
        self.whole_days = 0
        if not timed.any():
            self._slots = UNTIMED_BLOCKS
            self._slot = np.arange(len(times)) * UNTIMED_BLOCKS // max(len(times), 1)
            self._hours = [np.arange(UNTIMED_BLOCKS)]
            return
        hours, slot = np.unique(epoch_hours(times), return_inverse=True)
        self._slots = len(hours)
        self._slot = np.full(len(times), self._slots)  # Rows with no time fall past the last slot.
        self._slot[timed] = slot

        days, first, day = np.unique(hours // 24, return_index=True, return_inverse=True)
        last = np.append(first[1:], len(hours)) - 1
        traffic = np.append(0, proportions(rows_by_hour(times)).cumsum())
        whole = traffic[hours[last] % 24 + 1] - traffic[hours[first] % 24] >= WHOLE_DAY
        self.whole_days = int(whole.sum())
        # Single periods may be too thin to show a rhythm that pooled weekdays and hours do show.
        weekday = days[day] % 7
        self._days = [np.where(whole[day], group, -1) for group in (day, weekday)]
        self._hours = [np.arange(len(hours)), weekday * 24 + hours % 24, hours % 24]

    def ranges(
        self, placed: Array, size: int, *, ordered: bool, weights: Array | None = None
    ) -> Array:
        """Measure how far each watched share of a column moves.

        Args:
            placed: Each row's bin.
            size: The number of bins.
            ordered: Whether the bins are ranges of numbers.
            weights: How much each row counts.

        Returns:
            Four rows: the low and high over days, then the low and high over days and hours.
        """
        table = np.bincount(self._slot * size + placed, weights, (self._slots + 1) * size)
        table = table.reshape(-1, size)
        usual, _ = watched(table.sum(0), ordered=ordered)
        span = np.stack([usual, usual])
        spans = []
        for groupings in (self._days, self._hours):
            for groups in groupings:
                shares, rows = watched(_add_up(table[:-1], groups), ordered=ordered)
                low, high = true_range(shares, rows, usual)
                span = np.stack([np.minimum(span[0], low), np.maximum(span[1], high)])
            spans.append(span)
        return np.concatenate(spans)


def _add_up(table: Array, groups: Array) -> Array:
    """Sum a table's rows by group, leaving out group -1."""
    size = table.shape[1]
    cells = (groups[:, None] + 1) * size + np.arange(size)
    return np.bincount(cells.ravel(), table.ravel()).reshape(-1, size)[1:]


def part_day(usual_hours: list[int], hours: list[int]) -> float:
    """Tell how unlike a whole day a batch is, from 0 (the usual mix of hours) to 1 (unknown)."""
    return float(1 - np.minimum(proportions(usual_hours), proportions(hours)).sum())
