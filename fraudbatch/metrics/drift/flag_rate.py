"""The flag-rate test, which sees a fraud wave that barely moves any histogram."""

import msgspec
import numpy as np
import polars as pl

from fraudbatch.columns import PROBABILITY, TIME, WEIGHT
from fraudbatch.metrics.drift.periods import Periods, part_day, quietness, rows_by_hour
from fraudbatch.metrics.drift.shares import enclose, evidence, proportions

RATES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
FOLD = 2.0  # An unusual rate is this far from the expected one,
BEYOND = 1.5  # and this far beyond the most extreme ordinary day.
EVIDENCE = 5.4  # p < 0.001, both ways.
CLUSTERING = 1.25  # Frauds come in runs, so a rate is never as steady as independent rows'.


class Tail(msgspec.Struct, frozen=True):
    """How the highest out-of-sample scores behaved, at one flag rate."""

    rate: float
    rows: float  # The number of unweighted rows that would measure this rate as well.
    low: float  # The lowest and highest day, as multiples of the rate.
    high: float


class FlagReference(msgspec.Struct, frozen=True):
    """What is ordinary for the flag rate, at any threshold that the model may be given."""

    tails: list[Tail]
    hours: list[int]  # Out-of-sample rows by hour of the day.


def flag_reference(scores: pl.DataFrame) -> FlagReference:
    """Summarise weighted out-of-sample scores."""
    weights = scores[WEIGHT].cast(pl.Float64).to_numpy()
    order = np.argsort(-scores[PROBABILITY].to_numpy(), kind="stable")
    higher = np.empty(len(order))
    higher[order] = weights[order].cumsum() - weights[order]
    periods = Periods(scores[TIME])
    tails = []
    for rate in RATES if len(order) else ():
        top = higher < rate * weights.sum()
        scaled = weights * weights[top].sum() / (weights[top] ** 2).sum()
        moves = periods.movement(np.where(top, 0, 1), 3, ordered=False, weights=scaled)
        low, high = enclose(*moves.day_ranges)[:, 1] * scaled.sum() / scaled[top].sum()
        tails.append(Tail(rate, float(scaled.sum()), float(low), float(high)))
    return FlagReference(tails, rows_by_hour(scores[TIME], weights).astype(int).tolist())


def is_unusual(
    reference: FlagReference,
    *,
    usual_hours: list[int],
    hours: list[int],
    flagged: int,
    scored: int,
    expected: float,
) -> bool:
    """Tell whether a flag rate is far from the expected one for its hours, and not by chance.

    Args:
        reference: The out-of-sample scores' summary.
        usual_hours: Training rows by hour of the day.
        hours: The batch's rows by hour of the day.
        flagged: The batch's flagged rows.
        scored: The batch's scored rows.
        expected: The out-of-sample flag rate at the threshold in use.
    """
    if not reference.tails:
        return False
    tail = min(reference.tails, key=lambda tail: abs(np.log(tail.rate / max(expected, 1e-9))))
    low = high = expected
    if any(hours) and any(usual_hours) and any(reference.hours):
        # Fraud goes on while customers sleep, so its rate may rise as far as the traffic falls.
        quiet = quietness(usual_hours)
        swing = float(proportions(hours) @ quiet / (proportions(reference.hours) @ quiet))
        bursts = 1 + part_day(usual_hours, hours) ** 2
        low, high = low * min(swing, 1) / bursts, high * max(swing, 1) * bursts
    rate = flagged / scored
    if low / max(FOLD, BEYOND / max(tail.low, 1e-9)) < rate < high * max(FOLD, BEYOND * tail.high):
        return False
    edge = np.clip(rate, low * min(tail.low, 1 / CLUSTERING), high * max(tail.high, CLUSTERING))
    return bool(evidence(rate, scored, min(edge, 1), tail.rows) > EVIDENCE)
