"""Grow the final model and its validation models side by side, and stop when they stop gaining."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray
from scipy.special import expit, logit

from fraudbatch import threads
from fraudbatch.errors import FraudbatchError
from fraudbatch.model.examples import Examples
from fraudbatch.model.recipe import Recipe, feature_types
from fraudbatch.model.record import Checkpoint

STEP = 10  # Rounds between looks at the held-out rows.
MIN_PR_AUC_GAIN = 0.0005
MIN_LOSS_GAIN = 0.005  # Relative, like the next one.
LOSS_SLACK = 0.05


@dataclass(frozen=True)
class Boosted:
    """A booster fitted on every row and cut at its best round.

    Attributes:
        rows: Positions of the held-out rows.
        probabilities: Their scores at that round, each from a model that never saw the row.
    """

    booster: xgb.Booster
    curve: list[Checkpoint]
    rows: NDArray[np.intp]
    probabilities: NDArray[np.float32]


def boost(
    sample: Examples,
    categorical: list[bool],
    held_out: list[NDArray[np.bool_]],
    recipe: Recipe,
    seed: int,
) -> Boosted:
    """Fit one model on all of the sample, and one without each mask of held-out rows."""
    try:
        return _boost(sample, categorical, held_out, recipe, seed)
    except xgb.core.XGBoostError as error:
        cause = re.sub(r"^\[.*?\] \S+: ", "", str(error).splitlines()[0])
        raise FraudbatchError(
            f"XGBoost could not train: {cause}. Check its parameters in fraudbatch.toml."
        ) from error


def _boost(
    sample: Examples,
    categorical: list[bool],
    held_out: list[NDArray[np.bool_]],
    recipe: Recipe,
    seed: int,
) -> Boosted:
    nthread = max(1, threads.budget() // (len(held_out) + 1))
    # XGBoost keeps one random generator per thread, which models that share a pool would mix up.
    params = {**recipe.params, "seed": seed, "seed_per_iteration": True, "nthread": nthread}

    def matrix(rows: Examples, bins: xgb.DMatrix | None) -> xgb.DMatrix:
        return xgb.QuantileDMatrix(
            np.ascontiguousarray(rows.matrix.T),
            rows.labels,
            feature_types=feature_types(categorical),
            enable_categorical=True,
            max_bin=int(params["max_bin"]),
            ref=bins,
        )

    # Bins are cut before weights are set. Weighted, the tail where frauds live would be one bin.
    everything = matrix(sample, None)
    lessons = [everything, *(matrix(sample.take(~mask), everything) for mask in held_out)]
    for data, mask in zip(lessons, [np.zeros(len(sample), bool), *held_out], strict=True):
        data.set_weight(sample.counts[~mask])
    exams = [matrix(sample.take(mask), everything) for mask in held_out]
    boosters = [xgb.Booster(params, [data]) for data in lessons]
    rows = np.concatenate([np.flatnonzero(mask) for mask in held_out])
    labels, weights = sample.labels[rows], sample.counts[rows]

    def advance(booster: xgb.Booster, data: xgb.DMatrix) -> None:
        done = curve[-1].round if curve else 0
        for index in range(done, min(done + STEP, recipe.max_rounds)):
            booster.update(data, index)

    curve: list[Checkpoint] = []
    margins = []
    with ThreadPoolExecutor(threads.budget()) as pool:
        while not _is_done(curve, recipe):
            list(pool.map(advance, boosters, lessons))
            scores = pool.map(lambda b, x: b.predict(x, output_margin=True), boosters[1:], exams)
            margins.append(np.concatenate(list(scores)))
            curve.append(_examine(boosters[0].num_boosted_rounds(), margins[-1], labels, weights))

    best = _choose_best(curve) if recipe.patience else len(curve) - 1
    booster, margin = boosters[0][: curve[best].round], margins[best]
    if params.get("scale_pos_weight", 1) != 1:
        booster, margin = _recalibrate(booster, margin, labels, weights)
    return Boosted(booster, curve, rows, expit(margin).astype(np.float32))


def _examine(
    rounds: int,
    margins: NDArray[np.float32],
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
) -> Checkpoint:
    _, ranks = np.unique(-margins, return_inverse=True)
    frauds = np.bincount(ranks, weights * labels)
    precision = frauds.cumsum() / np.bincount(ranks, weights).cumsum()
    loss = np.average(np.logaddexp(0, np.where(labels, -margins, margins)), weights=weights)
    return Checkpoint(rounds, float(np.average(precision, weights=frauds)), float(loss))


def _is_done(curve: list[Checkpoint], recipe: Recipe) -> bool:
    """Tell whether the rounds are used up, or neither ranking nor calibration still improves."""
    rounds = curve[-1].round if curve else 0
    earlier = [point for point in curve if point.round <= rounds - recipe.patience]
    if rounds >= recipe.max_rounds or not (earlier and recipe.patience):
        return rounds >= recipe.max_rounds
    gain = max(p.pr_auc for p in curve) - max(p.pr_auc for p in earlier)
    loss = min(p.log_loss for p in curve) / min(p.log_loss for p in earlier)
    return gain < MIN_PR_AUC_GAIN and loss > 1 - MIN_LOSS_GAIN


def _choose_best(curve: list[Checkpoint]) -> int:
    """Find the best PR-AUC among the rounds whose probabilities are nearly as good as any.

    PR-AUC alone may peak by chance after a few rounds, while every probability is still too low.
    """
    limit = min(point.log_loss for point in curve) * (1 + LOSS_SLACK)
    calibrated = [index for index, point in enumerate(curve) if point.log_loss <= limit]
    return max(calibrated, key=lambda index: curve[index].pr_auc)


def _recalibrate(
    booster: xgb.Booster,
    margins: NDArray[np.float32],
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
) -> tuple[xgb.Booster, NDArray[np.float32]]:
    """Shift every margin so that the held-out scores add up to the held-out frauds."""
    from scipy.optimize import brentq

    shift = brentq(lambda by: weights @ (expit(margins + by) - labels), -50, 50)
    model = json.loads(booster.save_raw("json"))
    settings = model["learner"]["learner_model_param"]
    (base,) = json.loads(settings["base_score"])
    settings["base_score"] = f"[{expit(logit(base) + shift):.9E}]"
    return xgb.Booster(model_file=bytearray(json.dumps(model), "utf-8")), margins + shift
