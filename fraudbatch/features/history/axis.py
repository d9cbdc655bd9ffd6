"""Every key's times, laid end to end on one Int64 axis.

A window is then two lookups in a sorted column and the difference of a cumulative sum, with no
grouping, and only for the rows that want it.
"""

from dataclasses import dataclass

import polars as pl

HOUR = 3_600_000_000  # Times are in microseconds.
DAY = 24 * HOUR
WINDOWS = {"1h": HOUR, "1d": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
LONGEST = WINDOWS["30d"]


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


def led_by(first: int, values: pl.Series) -> pl.Series:
    """Put a value in front, so that item `i` speaks of the first `i` items."""
    return pl.concat([pl.Series([first], dtype=values.dtype), values], rechunk=True)
