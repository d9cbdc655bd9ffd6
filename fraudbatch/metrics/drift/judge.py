"""Judging a batch against the range of ordinary days."""

from collections.abc import Sequence

import msgspec
import numpy as np

from fraudbatch.columns import PROBABILITY
from fraudbatch.metrics.drift import flag_rate, messages
from fraudbatch.metrics.drift.bins import CategoryBins
from fraudbatch.metrics.drift.counts import Counts
from fraudbatch.metrics.drift.periods import part_day
from fraudbatch.metrics.drift.reference import Column, Reference
from fraudbatch.metrics.drift.shares import MISSING, Array, evidence, proportions, psi, watched

MARGIN = 0.07  # A changed share lies this far outside its range,
MARGIN_OF_RANGE = 0.5  # or this much of the range's width, if that is more.
CHANCE = 0.01  # Bounds the chance that sampling alone changes any share of a batch.
STUCK_ROWS = 30  # Rows with another value that a stuck column should have shown,
STUCK_SHARE = 0.002  # and the least share of them that can be counted on every day.
RELIANCE = 0.02  # The share of the model's gain that changed columns need to raise an alarm.
WEEK = 7


class Change(msgspec.Struct, frozen=True):
    """One column that moved, with its shares by bin in training and now."""

    column: str
    message: str
    importance: float
    alarming: bool
    bins: list[str]
    reference: list[float]
    now: list[float]


class Drift(msgspec.Struct, frozen=True):
    """The verdict on one batch. An alarm says that the data changed, not that the model failed."""

    alarm: bool
    columns: list[str]  # Changed columns, those the model relies on most first.
    flag_rate_alarm: bool
    changes: list[Change]  # Those columns, then notes on slow drift and on the probabilities.
    flag_rate: float | None
    expected_flag_rate: float | None
    psi: dict[str, float]  # Against the training data; the probabilities are under PROBABILITY.
    messages: list[str]  # What alarmed. Empty without an alarm.


def judge(
    reference: Reference,
    counts: Counts,
    *,
    ordinary: Sequence[Counts],
    flagged: int,
    scored: int,
    expected_rate: float | None,
) -> Drift:
    """Say what changed in a batch, and whether it matters.

    Args:
        reference: The model's reference.
        counts: The batch's counts.
        ordinary: Counts of this model's earlier batches that did not alarm. They widen the ranges.
        flagged: The batch's flagged rows.
        scored: The batch's scored rows.
        expected_rate: The out-of-sample flag rate at the threshold, or None to skip that test.
    """
    batches = [counts, *ordinary]
    ends = np.cumsum([column.bins.size for column in reference.columns], dtype=int)
    tables = np.split(np.stack([batch.unpack() for batch in batches]), ends, axis=1)
    parts = np.array([part_day(reference.hours, batch.hours) for batch in batches])
    needed = float(np.log(ends.max(initial=1) / CHANCE))

    changed, notes, stability = [], [], {}
    for column, table in zip(reference.columns, tables, strict=False) if counts.rows else ():
        stability[column.name] = round(psi(np.array(column.counts), table[0]), 4)
        trained, widened = _ranges(column, table, parts)
        if words := _describe(reference, column, counts, table[0], widened, needed):
            (notes if column.name == PROBABILITY else changed).append((column, table[0], words))
        elif ordinary and (
            words := _describe(reference, column, counts, table[0], trained, needed)
        ):
            notes.append(
                (column, table[0], f"{words} (since training; earlier batches were alike)")
            )
    for found in (changed, notes):
        found.sort(key=lambda entry: -entry[0].importance)

    relied_on = sum(column.importance for column, _, _ in changed) >= RELIANCE
    changes = [
        _change(column, now, words, column.name == reference.amount or relied_on)
        for column, now, words in changed
    ]
    lines = [change.message for change in changes if change.alarming]
    if lines and any(reference.hours) and reference.days < WEEK:
        lines.append(
            "The training data holds less than a week, so this may be ordinary movement between "
            "days. Retrain on more days to tell."
        )
    flag_rate_alarm = False
    if scored and expected_rate is not None:
        flag_rate_alarm = flag_rate.is_unusual(
            reference.flags,
            usual_hours=reference.hours,
            hours=counts.hours,
            flagged=flagged,
            scored=scored,
            expected=expected_rate,
        )
        if flag_rate_alarm:
            rates = f"{messages.percent(expected_rate)} -> {messages.percent(flagged / scored)}"
            lines.insert(0, f"Flag rate: {rates} ({flagged:,} of {scored:,} rows)")
    return Drift(
        alarm=bool(lines),
        columns=[change.column for change in changes],
        flag_rate_alarm=flag_rate_alarm,
        changes=changes + [_change(column, now, words, False) for column, now, words in notes],
        flag_rate=flagged / scored if scored else None,
        expected_flag_rate=None if expected_rate is None else float(expected_rate),
        psi=stability,
        messages=lines,
    )


def _ranges(column: Column, table: Array, parts: Array) -> tuple[Array, Array]:
    """Give the batch's ordinary range from training alone, then widened by earlier batches.

    Args:
        column: The column.
        table: Rows by bin, for the batch and then for each earlier one.
        parts: How unlike a whole day each of them is.
    """
    day_low, day_high, hour_low, hour_high = column.ranges()
    # Moving a share of the rows to other hours moves a share by at most that much of its swing.
    slack = parts[:, None] * (hour_high - hour_low)
    low, high = np.maximum(day_low - slack, hour_low), np.minimum(day_high + slack, hour_high)
    shares, rows = watched(table[1:], ordered=column.ordered)
    noise = 2 * np.sqrt((shares * (1 - shares) + 1 / (rows + 1e-9)) / (rows + 1e-9))
    under = (low[1:] - shares - noise).max(0, initial=0)
    over = (shares - noise - high[1:]).max(0, initial=0)
    return np.stack([low[0], high[0]]), np.stack([low[0] - under, high[0] + over]).clip(0, 1)


def _describe(
    reference: Reference, column: Column, counts: Counts, now: Array, span: Array, needed: float
) -> str | None:
    """Say how a column left its range, or give None if it did not."""
    shares, rows = watched(now, ordered=column.ordered)
    _, trained_rows = watched(np.array(column.counts), ordered=column.ordered)
    low, high = span
    nearest = shares.clip(low, high)
    distance = np.abs(shares - nearest)
    proof = evidence(shares, rows, nearest, trained_rows)
    outside = distance >= np.maximum(MARGIN, MARGIN_OF_RANGE * (high - low))

    if column.name in counts.only:
        value = counts.only[column.name]
        index = MISSING if value is None else int(now[:-1].argmax()) + 1
        others = 1 - high[index]
        if isinstance(column.bins, CategoryBins) and index == column.bins.rare + 1:
            # Rare values share a bin, and none of them filled much of it.
            others = max(others, 0.5)
        enough = others * min(rows[index], trained_rows[index]) >= STUCK_ROWS
        if enough and others >= STUCK_SHARE:
            if value is not None:
                return messages.stuck(column, value)
            outside[MISSING], proof[MISSING] = True, np.inf

    excess = np.where(outside & (proof > needed), distance, 0)
    if not excess.any():
        return None
    usual = reference.summaries.get(column.name)
    return messages.moved(
        column,
        now,
        excess,
        median=usual.median if usual else None,
        median_now=counts.median_amount() if column.name == reference.amount else None,
    )


def _change(column: Column, now: Array, words: str, alarming: bool) -> Change:
    return Change(
        column=column.name,
        message=f"{'Probabilities' if column.name == PROBABILITY else column.name}: {words}",
        importance=column.importance,
        alarming=alarming,
        bins=messages.labels(column.bins),
        reference=proportions(column.counts).round(4).tolist(),
        now=proportions(now).round(4).tolist(),
    )
