"""The arithmetic of shares: which are watched, how far they move, and what chance explains."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

MISSING = 0  # Where the missing share lies among the watched shares. Bin i lies at i + 1.


def watched(counts: Array, *, ordered: bool) -> tuple[Array, Array]:
    """Turn one column's counts into the shares that are tested.

    Args:
        counts: Rows by bin along the last axis, ending with the missing rows.
        ordered: Whether the bins are ranges of numbers.

    Returns:
        The shares, and the number of rows behind each. First comes the missing share, then each
        bin's, then for numbers the share at or above each edge. All but the first are shares of
        the values present, so that a mostly empty column is watched as closely as a full one.
    """
    values, missing = counts[..., :-1], counts[..., -1:]
    present = values.sum(-1, keepdims=True)
    above = [present - values.cumsum(-1)[..., :-1]] if ordered else []
    hits = np.concatenate([missing, values, *above], axis=-1)
    rows = np.repeat(present, hits.shape[-1], axis=-1).astype(float)
    rows[..., :1] += missing
    return np.clip(hits / np.maximum(rows, 1e-9), 0, 1), rows


def true_shares(shares: Array, rows: Array, usual: Array) -> Array:
    """Estimate the true shares of periods, which lie along the first axis.

    A quiet period shows extreme shares by chance alone, and a range that took them in would hide
    real faults. So each period is drawn toward ``usual`` by the part of the periods' variance that
    sampling explains (empirical Bayes). A period with no rows gets ``usual``.
    """
    noise = usual * (1 - usual)
    periods = np.maximum((rows > 0).sum(0), 1)
    # What chance would add to the scatter, plus two of its standard deviations.
    chance = (noise * (rows > 0)).sum(0) * (1 + 2 * np.sqrt(2 / periods))
    scatter = (rows * (shares - usual) ** 2).sum(0) - chance
    signal = rows * np.maximum(scatter, 0) / np.maximum(rows.sum(0), 1e-9)
    return np.asarray(usual + (shares - usual) * signal / np.maximum(signal + noise, 1e-12))


def enclose(*shares: Array) -> Array:
    """Give two rows: the lowest and the highest of all the rows passed."""
    stacked = np.vstack(shares)
    return np.stack([stacked.min(0), stacked.max(0)])


def evidence(share: ArrayLike, rows: ArrayLike, other: ArrayLike, other_rows: ArrayLike) -> Array:
    """Give the log likelihood ratio for two shares being different, each seen in so many rows.

    It is about z squared over two, and stays sound for shares near 0 or 1, where z does not.
    """
    a, n, b, m = (np.asarray(x, dtype=float) for x in (share, rows, other, other_rows))
    pooled = (a * n + b * m) / np.maximum(n + m, 1e-9)
    return np.asarray((n + m) * _entropy(pooled) - n * _entropy(a) - m * _entropy(b))


def _entropy(share: Array) -> Array:
    share = np.clip(share, 1e-15, 1 - 1e-15)
    return np.asarray(-share * np.log(share) - (1 - share) * np.log1p(-share))


def proportions(counts: ArrayLike) -> Array:
    """Scale counts to add up to 1 along the last axis. All zeros stay zeros."""
    counts = np.asarray(counts, dtype=float)
    return np.asarray(counts / np.maximum(counts.sum(-1, keepdims=True), 1e-9))


def psi(reference: ArrayLike, now: ArrayLike) -> float:
    """Give the population stability index of two sets of counts, with shares floored at 0.01%."""
    before, after = (np.maximum(proportions(counts), 1e-4) for counts in (reference, now))
    return float(((after - before) * np.log(after / before)).sum())
