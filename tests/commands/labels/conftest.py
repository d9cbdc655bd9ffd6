"""Scored workspaces for the commands that work with labels."""

import shutil

import polars as pl
import pytest

import fraudbatch
from fraudbatch.reporting import pages


@pytest.fixture(scope="session")
def real_pages():
    return {name: getattr(pages, name) for name in ("report_page", "card_page")}


@pytest.fixture(autouse=True)
def _blank_pages(monkeypatch, real_pages):
    """Drawing takes most of a small command's time, and the pages have tests of their own."""
    for name in real_pages:
        monkeypatch.setattr(pages, name, lambda _: "")


@pytest.fixture(scope="session")
def _scored_once(tmp_path_factory, _trained_once, transactions):
    folder = tmp_path_factory.mktemp("scored")
    shutil.copytree(_trained_once, folder, dirs_exist_ok=True)
    rows = transactions(3000, start=14, days=3)
    rows.drop("is_fraud").write_csv(folder / "night.csv")
    how = {"workspace": folder / "artifacts"}
    fraudbatch.score(folder / "night.csv", output=folder / "flagged.csv", **how)
    fraudbatch.score(folder / "night.csv", output=folder / "all.csv", all=True, **how)
    scores = pl.read_csv(folder / "all.csv").select(
        "fraud_id", score="fraud_probability", flagged="fraud_flagged"
    )
    return folder, rows.hstack(scores)


@pytest.fixture
def night(_scored_once, tmp_path):
    """Score night.csv (15 to 17 January) as batch 3. Give its truth, scores and decisions."""
    shutil.copytree(_scored_once[0], tmp_path, dirs_exist_ok=True)
    return _scored_once[1]


@pytest.fixture
def load(cli):
    """Write a table and load it as feedback."""

    def run(table, *flags, name="labels.csv", status=0):
        table.write_csv(name)
        ran = cli("feedback", name, "--json", *flags, status=status)
        return ran.error if status else ran.json

    return run
