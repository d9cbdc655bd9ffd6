"""Tell from a column's splits that a booster was trained on another scale.

Splits outside the data's range are not enough. A clock, a weekday or a running total lies outside
most of its splits on any one night. So one side must also look like a scaler's output: small
numbers that are not whole.
"""

import numpy as np

MIN_ROWS = 2_000
MAX_ROWS = 200_000
MIN_SPLITS = 3
MIN_SLIVER_SPLITS = 8  # A few splits may well all sit at one end of a column.
SLIVER = 0.02
SMALL = 6.0  # Standardised, min-max and logged values typically lie within this of zero.


def scaled_differently(thresholds: np.ndarray, column: np.ndarray) -> bool:
    """Compare a feature's distinct thresholds with its values. Too few of either prove nothing."""
    values = column[np.isfinite(column)]
    if len(values) < MIN_ROWS or len(thresholds) < MIN_SPLITS:
        return False
    splits = thresholds.astype(np.float64)
    outside = bool(np.mean((splits < values.min()) | (splits > values.max())) >= 0.5)
    values = values[:: len(values) // MAX_ROWS + 1].astype(np.float64)
    low, middle, high = np.quantile(values, [0.01, 0.5, 0.99])
    spread, split_spread = high - low, np.ptp(splits)

    if _looks_scaled(splits):
        # Splits in a tail that only frauds reach are outside too, but of the data's own size.
        larger = max(abs(low), abs(high)) > 4 * np.median(np.abs(splits))
        if outside and larger and spread > 2 * split_spread:
            return True
        in_sliver = split_spread < SLIVER * spread and np.abs(splits).max() < abs(middle)
        if in_sliver and len(thresholds) >= MIN_SLIVER_SPLITS:
            return True
    # The other way round: the input is the narrow one. An hour of a fractional clock is too.
    ticking = np.mean(np.diff(values) >= 0) > 0.9
    return bool(
        outside and _looks_scaled(values) and 0 < spread < SLIVER * split_spread and not ticking
    )


def _looks_scaled(numbers: np.ndarray) -> bool:
    # XGBoost's exact method splits whole numbers at the halves between them.
    return bool(np.median(np.abs(numbers)) < SMALL and np.mean(numbers % 0.5 != 0) > 0.5)
