"""The suites that time the other commands, and workspaces that have aged."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.bench import FRAUDBATCH, HEADLINE, PEERS, Bench
from benchmarks.speed.timing import Job


def training(bench: Bench) -> None:
    """``train`` against the published recipe, with both models' PR-AUC on fresh rows."""
    for rows in (500_000, 5_000_000):
        path = bench.table("card", rows, "-train.parquet")
        jobs = bench.ours(None, "train", path), *bench.peers("pandas_train", path)
        bench.race(f"train, {bench.rows(rows):,} rows", *jobs, target="2x at 5 million")
        boosters = bench.work / "models/v1/booster.json", bench.out / "peer.json"
        subprocess.run(
            [
                sys.executable,
                PEERS,
                "pr_auc",
                bench.table("card", 1_000_000, "-labelled.parquet"),
                *boosters,
            ],
            check=True,
        )


def commands(bench: Bench) -> None:
    """Every command, from the shell and from Python, at a usual size and ten times that."""
    bench.race("--help", Job("fraudbatch", [FRAUDBATCH, "--help"]), target="0.2 s")
    booster = bench.made(f"{HEADLINE}.json")
    for rows in (100_000, 1_000_000):
        past, night, labels = (
            bench.table("card", rows, f"{form}.parquet") for form in ("-train", "", "-labels")
        )
        trained = bench.saved(f"trained-{rows}", ["train", past])
        scored = bench.saved(f"scored-{rows}", ["score", night], start=trained)
        labelled = bench.saved(f"labelled-{rows}", ["feedback", labels], start=scored)
        waiting = bench.saved(f"waiting-{rows}", start=trained)
        (waiting / "inbox").mkdir(exist_ok=True)
        shutil.copy(night, waiting / "inbox")
        made = str(bench.out / "made")
        for workspace, words, function, arguments, keywords in (
            (None, ["train", past], "train", [past], ""),
            (
                None,
                ["models", "import", booster, "--sample", night],
                "import_model",
                [booster],
                f"sample={str(night)!r},",
            ),
            (trained, ["score", night], "score", [night], ""),
            (waiting, ["run", "--settle-seconds", 0], "run", [], "settle_seconds=0,"),
            (scored, ["feedback", labels], "feedback", [labels], ""),
            (labelled, ["report"], "report", [], ""),
            (labelled, ["retrain"], "retrain", [], ""),
            (None, ["compare", past], "compare", [past], ""),
            (labelled, ["explain", 3_000_000_007], "explain", [3_000_000_007], ""),
            (labelled, ["status"], "status", [], ""),
            (labelled, ["withdraw", 4], "withdraw", [4], ""),
            (
                labelled,
                ["prune", "--older-than", 0, "--yes"],
                "prune",
                [],
                "older_than=0, yes=True,",
            ),
            (
                labelled,
                ["models", "policy", "--alert-rate", 0.01],
                "change_policy",
                [],
                "alert_rate=0.01,",
            ),
            (
                None,
                ["simulate", made, "--rows-per-day", rows // 60],
                "simulate",
                [made],
                f"rows_per_day={rows // 60},",
            ),
        ):
            if bench.wants(title := f"{function}, {bench.rows(rows):,} rows"):
                given = "".join(f"{str(argument)!r}, " for argument in arguments)
                api = bench.api(
                    workspace, f"fraudbatch.{function}({given}{keywords} workspace=workspace)"
                )
                peers = bench.peers(
                    "read evidently_drift" if function == "feedback" else "read", night, past
                )
                bench.race(title, bench.ours(workspace, *words), api, *peers)
        if bench.wants(title := f"load_model and score a table, {bench.rows(rows):,} rows"):
            code = (
                "import polars; "
                f"fraudbatch.load_model(workspace=workspace).score(polars.read_parquet({str(night)!r}))"
            )
            bench.race(
                title,
                bench.api(trained, code),
                *bench.peers("polars_xgboost read", night, trained / "models/v1/booster.json"),
            )


def _simulated(bench: Bench, days: int, rows: int) -> Path:
    folder = bench.folder / f"simulated-{days}x{rows}"
    if not (folder / "truth.parquet").exists():
        bench.call(
            "simulate",
            folder,
            "--days",
            days + 20,
            "--train-days",
            20,
            "--rows-per-day",
            rows,
            "--format",
            "parquet",
        )
    return folder


def aged(bench: Bench) -> None:
    """A night with history features, in a workspace with 45 nights and with a year of them."""
    world = _simulated(bench, 366, 5000)
    nights, lists = (sorted((world / name).iterdir()) for name in ("transactions", "chargebacks"))
    jobs: dict[str, list[Job]] = {"score": [], "run": [], "report": []}
    for age in (45, 365):
        known = [path for path in lists if path.stem <= nights[age].stem]
        steps = (
            ["train", world / "train.parquet"],
            ["score", *nights[:age]],
            ["feedback", *known, "--all-fraud"],
        )
        workspace = bench.saved(f"aged-{age}", *steps)
        (workspace / "inbox").mkdir(exist_ok=True)
        shutil.copy(nights[age], workspace / "inbox")
        for words in (["score", nights[age]], ["run", "--settle-seconds", 0], ["report"]):
            jobs[words[0]].append(bench.ours(workspace, *words, name=f"after {age} nights"))
    for command, pair in jobs.items():
        bench.race(f"{command}, 5,000 rows a night", *pair)


def large(bench: Bench) -> None:
    """The memory ceilings at the largest sizes. Needs about 40 GB of disk."""
    if bench.wants(title := "feedback and report"):
        night, labels = (
            bench.table("card", 30_000_000, f"{form}.parquet") for form in ("", "-labels")
        )
        scored = bench.saved("large", ["score", night], start=bench.with_booster(HEADLINE))
        bench.race(
            f"{title}, {bench.rows(30_000_000):,} labelled rows",
            bench.ours(scored, "feedback", labels),
            target="1 GB",
        )
    if bench.wants("train"):
        path = bench.table("card", 50_000_000, "-train.parquet")
        bench.race(
            f"train, {bench.rows(50_000_000):,} rows",
            bench.ours(None, "train", path),
            target="4 GB",
        )
    for rows in (100_000, 1_000_000) if bench.wants("history") else ():
        days = [bench.table("raw", rows, f"-day{day}.parquet") for day in range(31)]
        frauds = [bench.table("raw", rows, f"-day{day}-frauds.parquet") for day in range(23)]
        steps = (
            ["train", bench.made("raw-300000-train.parquet"), "--label-delay", 7],
            ["score", *days[:30]],
            ["feedback", *frauds, "--all-fraud"],
        )
        ours = bench.ours(bench.saved(f"history-{rows}", *steps), "score", days[30])
        count = bench.rows(rows)
        bench.race(
            f"history: {count:,} rows over {30 * count:,} stored, {2 * count:,} cards",
            ours,
            target="2 GB",
        )
