"""The days and hours of the training data, over which ordinary movement is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fraudbatch.metrics.drift.shares import Array, enclose, proportions, true_shares, watched

UNTIMED_BLOCKS = 192
QUIETEST = 0.05  # No hour counts as having less than this share of the peak traffic.
WHOLE_DAY = 0.8  # A whole day's rows span the hours that carry this share of the traffic.


def epoch_hours(times: pl.Series) -> Array:
    """Number the hour of each time that is not null."""
    return times.drop_nulls().to_numpy().astype("datetime64[h]").astype(np.int64)


def rows_by_hour(times: pl.Series, weights: Array | None = None) -> Array:
    """Count rows by hour of the day. Rows with no time are left out."""
    if weights is not None:
        weights = weights[times.is_not_null().to_numpy()]
    return np.bincount(epoch_hours(times) % 24, weights, minlength=24)


@dataclass(frozen=True)
class Movement:
    """How one column's watched shares moved. A range is two rows, low and high."""

    counts: Array  # Rows by bin.
    weekdays: Array  # Seven rows of shares. A weekday that was never seen whole has the usual ones.
    day_ranges: Array  # Seven ranges, each over the days that fell on that weekday.
    hour_range: Array  # One range, over hours and days.


class Periods:
    """Groups rows by hour and by day. With no time, blocks in file order stand in for hours."""

    def __init__(self, times: pl.Series) -> None:
        timed = times.is_not_null().to_numpy()
        if not timed.any():
            self._slots = UNTIMED_BLOCKS
            self._slot = np.arange(len(times)) * UNTIMED_BLOCKS // max(len(times), 1)
            self._hours = [np.arange(UNTIMED_BLOCKS) // width for width in (1, 4, 16)]
            self._day = np.full(UNTIMED_BLOCKS, -1)
            self.weekdays = np.zeros(0, dtype=int)
            return
        hours, slot = np.unique(epoch_hours(times), return_inverse=True)
        self._slots = len(hours)
        self._slot = np.full(len(times), self._slots)  # Rows with no time fall past the last slot.
        self._slot[timed] = slot

        days, first, day = np.unique(hours // 24, return_index=True, return_inverse=True)
        last = np.append(first[1:], len(hours)) - 1
        traffic = np.append(0, proportions(rows_by_hour(times)).cumsum())
        whole = traffic[hours[last] % 24 + 1] - traffic[hours[first] % 24] >= WHOLE_DAY
        self._day = np.where(whole, whole.cumsum() - 1, -1)[day]
        self.weekdays = days[whole] % 7  # One for each whole day.
        # Single hours may be too thin to show a rhythm that pooled hours do show.
        self._hours = [np.arange(len(hours)), hours % (7 * 24), hours % 24]

    def movement(
        self, placed: Array, size: int, *, ordered: bool, weights: Array | None = None
    ) -> Movement:
        """Measure how far each watched share of a column moves.

        Args:
            placed: Each row's bin.
            size: The number of bins.
            ordered: Whether the bins are ranges of numbers.
            weights: How much each row counts.
        """
        table = np.bincount(self._slot * size + placed, weights, (self._slots + 1) * size)
        table = table.reshape(-1, size)
        usual, _ = watched(table.sum(0), ordered=ordered)
        days = _add_up(table[:-1], self._day)
        same = self.weekdays == np.arange(7)[:, None]
        weekdays = true_shares(*watched(same @ days, ordered=ordered), usual)
        daily = true_shares(*watched(days, ordered=ordered), weekdays[self.weekdays])
        day_ranges = np.stack([enclose(daily[same[day]], weekdays[day]) for day in range(7)])
        hours = [
            true_shares(*watched(_add_up(table[:-1], groups), ordered=ordered), usual)
            for groups in self._hours
        ]
        return Movement(table.sum(0), weekdays, day_ranges, enclose(*hours, *day_ranges))

    def kinds_of_day(self, movements: Sequence[Movement]) -> tuple[Array, Array]:
        """Split the weekdays in two along the way they differ most, which finds any weekend."""
        seen = np.unique(self.weekdays)
        if len(seen) < 2 or not movements:
            return (seen, seen) if len(seen) else (np.arange(7), np.arange(7))
        profiles = np.hstack([movement.weekdays[seen] for movement in movements])
        profiles -= profiles.mean(0)
        position = np.linalg.eigh(profiles @ profiles.T).eigenvectors[:, -1]
        order = position.argsort()
        cut = np.diff(position[order]).argmax() + 1
        return seen[order[:cut]], seen[order[cut:]]


def _add_up(table: Array, groups: Array) -> Array:
    """Sum a table's rows by group, leaving out group -1."""
    size = table.shape[1]
    cells = (groups[:, None] + 1) * size + np.arange(size)
    return np.bincount(cells.ravel(), table.ravel()).reshape(-1, size)[1:]


def part_day(usual_hours: list[int], hours: list[int]) -> float:
    """Tell how unlike a whole day a batch is, from 0 (the usual mix of hours) to 1 (unknown)."""
    return float(1 - np.minimum(proportions(usual_hours), proportions(hours)).sum())


def quietness(usual_hours: list[int]) -> Array:
    """Tell how many times busier the peak is than each hour. An hour never seen counts as 1."""
    traffic = np.array(usual_hours) / max(*usual_hours, 1)
    return np.where(traffic > 0, 1 / np.maximum(traffic, QUIETEST), 1)


def support(usual_hours: list[int], hours: list[int]) -> float:
    """Give the share of the training rows that in effect speak for a batch's hours."""
    if not any(hours) or not any(usual_hours):
        return 1.0
    peak = proportions(usual_hours).max()
    return min(1.0, float(peak / (proportions(hours) ** 2 @ quietness(usual_hours))))
