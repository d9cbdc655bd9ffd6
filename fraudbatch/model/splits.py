"""Choose which rows to hold out, so that scores on them foretell the nights to come."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fraudbatch.model.examples import Examples

HOLDOUT_SHARE = 0.2
MIN_HOLDOUT_CLASS = 200  # With fewer frauds, the PR-AUC of one holdout is noisy by over 0.03.
FOLDS = 3


@dataclass(frozen=True)
class Split:
    """Masks of rows to hold out, which do not overlap, and the method in words."""

    held_out: list[NDArray[np.bool_]]
    method: str


def choose_split(rows: Examples, seed: int) -> Split:
    """Hold out a fifth of the rows if that is enough to judge by, or else each row in its turn."""
    holdout = choose_holdout(rows, seed, at_least=MIN_HOLDOUT_CLASS)
    # Random rows share cards and fraud bursts with the rest, so folds in time are more honest.
    if rows.times is None and _fewest(rows, holdout.held_out[0]) >= MIN_HOLDOUT_CLASS:
        return holdout
    if rows.times is not None:
        if holdout.method == _LATEST:
            return holdout
        cuts = np.quantile(rows.times[rows.labels], np.arange(1, FOLDS) / FOLDS, method="higher")
        periods = np.searchsorted(cuts, rows.times, side="right")
        masks = [periods == fold for fold in range(FOLDS)]
        if all(_is_fair(rows, mask, 1 / FOLDS) for mask in masks):
            return Split(masks, f"out-of-fold scores from {FOLDS} consecutive periods")
    folds = (_shuffled_ranks(rows, seed) * FOLDS).astype(int)
    return Split(
        [folds == fold for fold in range(FOLDS)],
        f"out-of-fold scores from {FOLDS} stratified random folds",
    )


_LATEST = f"the latest {HOLDOUT_SHARE:.0%} of rows held out"


def choose_holdout(rows: Examples, seed: int, *, at_least: int) -> Split:
    """Hold out the latest fifth if it has ``at_least`` rows of each class, or a random fifth."""
    if rows.times is not None:
        cut = np.quantile(rows.times, 1 - HOLDOUT_SHARE, weights=rows.counts, method="inverted_cdf")
        latest = rows.times > cut
        if _fewest(rows, latest) >= at_least and _is_fair(rows, latest, HOLDOUT_SHARE):
            return Split([latest], _LATEST)
    return Split(
        [_shuffled_ranks(rows, seed) < HOLDOUT_SHARE],
        f"a stratified random {HOLDOUT_SHARE:.0%} of rows held out",
    )


def _fewest(rows: Examples, mask: NDArray[np.bool_]) -> int:
    """Count the rarer class among the masked rows."""
    return int(np.bincount(rows.labels[mask], minlength=2).min())


def _is_fair(rows: Examples, mask: NDArray[np.bool_], share: float) -> bool:
    """Tell whether the mask takes roughly its share of each class, and leaves enough to learn."""
    counts = rows.counts
    taken = np.bincount(rows.labels, counts * mask) / np.bincount(rows.labels, counts)
    return bool(((taken >= share / 4) & (taken <= 0.6)).all())


def _shuffled_ranks(rows: Examples, seed: int) -> NDArray[np.float64]:
    """Spread each class evenly over [0, 1), in random order."""
    random = np.random.default_rng((seed, 2))
    ranks = np.empty(len(rows))
    for members in (rows.labels, ~rows.labels):
        ranks[members] = random.permutation(members.sum()) / members.sum()
    return ranks
