"""Run the real command line on real files, each test in a folder of its own."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import fraudbatch
from fraudbatch.cli import main

DAY = 86_400


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The message, without the log lines before it."""
        return self.err[self.err.index("Error: ") :]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in set(os.environ) - {"FRAUDBATCH_CACHE_DIR", "FRAUDBATCH_TEST_DATA"}:
        if name.startswith("FRAUDBATCH_"):
            monkeypatch.delenv(name)


@pytest.fixture
def cli():
    """Run a command in this process, and check its exit status."""

    def run(*args, status=0):
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def process():
    """Run a command as a process of its own, for pipes and signals."""

    def run(*args, status=0, under=(), **how):
        command = [*under, sys.executable, "-m", "fraudbatch", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **how)
        assert done.returncode == status, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def transactions():
    """Make labelled rows, with no card, for ``days`` days from day ``start`` of 2024."""

    def make(rows=2000, *, start=0, days=1, seed=None):
        rng = np.random.default_rng(start if seed is None else seed)
        fraud = rng.random(rows) < 0.04
        seconds = np.sort(rng.integers(start * DAY, (start + days) * DAY, rows)) + 1_704_067_200
        risky = rng.random(rows) < np.where(fraud, 0.6, 0.15)
        velocity = rng.normal(2.2 * fraud, 1).round(3)
        return pl.DataFrame(
            {
                "transaction_id": [f"{start:03}{row:07}" for row in range(rows)],
                "timestamp": pl.from_epoch(pl.Series(seconds)),
                "amount": rng.lognormal(3 + 1.2 * fraud, 0.8).round(2),
                "velocity": pl.Series(np.where(rng.random(rows) < 0.05, np.nan, velocity)),
                "distance": rng.normal(1.5 * fraud, 1).round(3),
                "channel": np.where(risky, "web", rng.choice(["shop", "atm", "phone"], rows)),
                "foreign": rng.random(rows) < np.where(fraud, 0.4, 0.1),
                "is_fraud": fraud.astype(int),
            }
        ).fill_nan(None)

    return make


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory, transactions, _private_cache):
    folder = tmp_path_factory.mktemp("trained")
    transactions(8000, days=14).write_csv(folder / "train.csv")
    fraudbatch.train(folder / "train.csv", workspace=folder / "artifacts")
    return folder


@pytest.fixture
def trained(_trained_once, tmp_path):
    """Put train.csv (days 0 to 13) here, and ./artifacts with its model as champion v1."""
    shutil.copytree(_trained_once, tmp_path, dirs_exist_ok=True)
    return tmp_path / "artifacts"
