"""Exact counts and sums over each row's past, for one kind of key.

All totals are integers, so they do not depend on where the history starts or how it is cut.
"""

from collections.abc import Iterable

import polars as pl

from fraudbatch.features.history.axis import WINDOWS, Axis, led_by
from fraudbatch.features.history.labels import Labels

AMOUNT_WINDOWS = ("1d", "7d", "30d")

_LOWEST = -(2**63)
_MAXIMA = ("latest", "largest_7d", "last_genuine")  # Every other total of transactions is a sum.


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
        chunks: All transactions, with those columns and `known`, in one or more pieces. Only one
            piece is in memory at a time, so a key may have any number of rows.
        frauds: The frauds among them, with `key`, `time` and `known`.
        delay: The label delay, or None to leave out all that comes from labels.

    Returns:
        The wanted rows in another order, with the columns that the catalog's formulas read.
    """
    rows = axis.place(wanted.lazy())
    at = rows["at"]
    labels = None if delay is None else Labels(axis, at, frauds, delay)

    def total_of(chunk: pl.LazyFrame) -> pl.DataFrame:
        past = axis.place(chunk)
        return pl.DataFrame(_transactions(at, past) | (labels.among(past) if labels else {}))

    parts = map(total_of, chunks)
    total = next(parts)
    for part in parts:
        total = total.select(
            pl.max_horizontal(name, part[name]) if name in _MAXIMA else pl.col(name) + part[name]
            for name in total.columns
        )
    return rows.hstack(total).with_columns(**(labels.totals(total) if labels else {}))


def _transactions(at: pl.Series, past: pl.DataFrame) -> dict[str, pl.Series]:
    """Total the transactions in each window before `at`."""
    before = past["at"].search_sorted
    end = before(at, "left")
    starts = {name: before(at - length, "left") for name, length in WINDOWS.items()}
    found = {f"rows_{name}": end - start for name, start in starts.items()}
    found["latest"] = led_by(-1, past["at"]).gather(end)

    amount = past["amount"].fill_null(0).cast(pl.Int128)
    for total, values, windows in (
        ("amounts", past["amount"].is_not_null(), AMOUNT_WINDOWS),
        ("sum", amount, AMOUNT_WINDOWS),
        ("squares", amount * amount, ("30d",)),
    ):
        running = led_by(0, values.cum_sum())
        to_end = running.gather(end)
        found |= {f"{total}_{name}": to_end - running.gather(starts[name]) for name in windows}
    found["largest_7d"] = _largest(at, past, WINDOWS["7d"])
    return found


def _largest(at: pl.Series, past: pl.DataFrame, window: int) -> pl.Series:
    """Find the largest amount in the window before each position; null where there is none."""
    asking = at.to_frame().with_columns(amount=pl.lit(_LOWEST, pl.Int64))
    both = past.select("at", "amount").drop_nulls().merge_sorted(asking, "at")
    largest = pl.col("amount").rolling_max_by("at", f"{window}i", closed="left")
    found = both.select(largest.filter(pl.col("amount") == _LOWEST))
    return found.select(pl.when(pl.col("amount") > _LOWEST).then("amount")).to_series()
