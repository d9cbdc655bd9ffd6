"""How often `retrain` promotes a challenger that is better, and one that is only different."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir

import numpy as np
import polars as pl

import fraudbatch

DAY = 86_400
ROWS_PER_FRAUD = 25
NEW_SHARE = 0.23  # Of frauds. The champion catches about 87% of the rest, so this costs 20 points.


def write(
    name: str, random: np.random.Generator, frauds: int, days: range, shift: float = 0
) -> pl.DataFrame:
    """Write labelled rows. A new pattern looks genuine but for ``shift`` deviations of distance."""
    rows = frauds * ROWS_PER_FRAUD
    rank = random.permutation(rows)
    fraud, new = rank < frauds, rank < frauds * NEW_SHARE * bool(shift)
    seconds = np.linspace(days.start, days.stop, rows, endpoint=False) * DAY + 1_704_067_200
    table = pl.DataFrame(
        {
            "id": [f"{name}{row}" for row in range(rows)],
            "time": pl.from_epoch(pl.Series(seconds.astype(int))),
            "amount": random.lognormal(3 + 2 * (fraud & ~new)).round(2),
            "velocity": random.normal(3.3 * (fraud & ~new)),
            "distance": random.normal(shift * new),
            "is_fraud": fraud,
        }
    )
    table.write_parquet(f"{name}.parquet")
    return table


def worlds(count: int, seed: int) -> Iterator[np.random.Generator]:
    """Go to a new folder with a champion in it, so many times."""
    for world in range(count):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            random = np.random.default_rng([seed, world])
            write("train", random, 200, range(14))
            fraudbatch.train("train.parquet")
            yield random


def recall(name: str, table: pl.DataFrame, model: str) -> float:
    fraudbatch.score(f"{name}.parquet", model=model, no_keep=True, all=True, output="out.parquet")
    return pl.read_parquet("out.parquet")["fraud_flagged"].filter(table["is_fraud"]).mean()


def new_pattern(shift: float) -> None:
    promoted, recalls = 0, []
    for random in worlds(10, 0):
        write("changed", random, 200, range(14, 28), shift)
        fraudbatch.feedback("changed.parquet")
        result = fraudbatch.retrain()
        assert result.gate.frauds == 100
        promoted += result.decision == "promoted"
        old = write("old", random, 1000, range(28, 35))
        new = write("new", random, 1000, range(28, 35), shift)
        cases = ("old", old, "v1"), ("new", new, "v1"), ("new", new, result.champion)
        recalls.append([recall(*case) for case in cases])
    before, changed, after = np.mean(recalls, axis=0)
    print(
        f"New pattern, {shift} deviations out: promoted in {promoted} of 10 (target: at least 9)."
    )
    print(f"  Recall: {before:.1%} before it, {changed:.1%} with it, {after:.1%} after retrain.")


def only_the_seed() -> None:
    promoted = 0
    for random in worlds(20, 1):
        # Rows at one instant all go to the gate, so the challenger has only the champion's rows.
        write("same", random, 100, range(14, 14))
        fraudbatch.feedback("same.parquet")
        for seed in range(1, 6):
            gate = fraudbatch.retrain(seed=seed, no_promote=True).gate
            assert gate.frauds == 100
            promoted += gate.decision == "promoted"
    print(f"Only the seed differs: won the gate in {promoted} of 100 (target: at most 10).")


if __name__ == "__main__":
    new_pattern(8)
    new_pattern(4)  # It overlaps genuine rows, so no model can win all 20 points back.
    only_the_seed()
