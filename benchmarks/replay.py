"""Train on the Handbook's days 30 to 89, then replay the next 90 nights through `run`.

    FRAUDBATCH_TEST_DATA=DIR python benchmarks/replay.py [--nights 90] [--one-in 1]

Each night brings one day's transactions, and every label of the day a week before. The data does
not drift, so each drift alarm is a false one. All nights run in this process: the cost leaves out
Python's start-up, which is the same every night and would flatter the ratio.
"""

import argparse
import os
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import polars as pl

import fraudbatch

FIRST_DAY, FIRST_NIGHT, DELAY = 30, 90, 7
COST_TARGET, ALARM_TARGET = 1.5, 2
ID, TIME, LABEL = "TRANSACTION_ID", "TX_DATETIME", "TX_FRAUD"
COLUMNS = [ID, TIME, "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT"]


def by_day(one_in):
    rows = pl.read_parquet(Path(os.environ["FRAUDBATCH_TEST_DATA"], "handbook.parquet"))
    rows = rows.filter(pl.col("CUSTOMER_ID").cast(pl.Int64) % one_in == 0).sort(TIME)
    return rows.select(*COLUMNS, LABEL, day=pl.col(TIME).dt.date()).partition_by("day")


def train(days, workspace):
    path = workspace.parent / "train.parquet"
    pl.concat(days[FIRST_DAY:FIRST_NIGHT]).drop("day").write_parquet(path)
    roles = {"id": ID, "time": TIME, "amount": "TX_AMOUNT", "card": "CUSTOMER_ID", "label": LABEL}
    fraudbatch.train(path, workspace=workspace, entity=["TERMINAL_ID"], label_delay=DELAY, **roles)


def deliver(days, day, workspace):
    days[day].select(COLUMNS).write_parquet(workspace / "inbox" / f"{day:03}.parquet")
    if day - DELAY >= FIRST_NIGHT:  # The training file has the labels before that.
        labels = days[day - DELAY].select(ID, LABEL, label_time=pl.col(TIME) + timedelta(DELAY))
        labels.write_parquet(workspace / "verdicts" / f"{day:03}.parquet")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=90)
    parser.add_argument("--one-in", type=int, default=1, help="keep one customer in this many")
    args = parser.parse_args()
    days, costs, drifted, alarmed = by_day(args.one_in), [], 0, 0
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "workspace")
        for name in ("inbox", "verdicts"):
            (workspace / name).mkdir(parents=True)
        train(days, workspace)
        for night in range(1, args.nights + 1):
            deliver(days, FIRST_NIGHT + night - 1, workspace)
            wall, cpu = time.perf_counter(), time.process_time()
            result = fraudbatch.run(workspace=workspace, settle_seconds=0)
            costs.append((time.perf_counter() - wall, time.process_time() - cpu))
            (batch,) = result.batches
            drifted += batch.drift.alarm or batch.drift.flag_rate_alarm
            alarmed += bool(result.alarms)
            if result.alarms or night % 10 == 0:
                wall, cpu = costs[-1]
                print(f"Night {night}: {wall:.2f} s, {cpu:.2f} CPU s.", *result.alarms, flush=True)
        stored = sum(path.stat().st_size for path in workspace.glob("batches/*/*/*"))
        kept = sum(path.stat().st_size for path in workspace.glob("batches/*/rows/*"))
    for index, unit in enumerate(("s", "CPU s")):
        # One night's time is noisy, so each is the median of the five nights that end with it.
        early, last = (
            statistics.median(cost[index] for cost in costs[night - 5 : night])
            for night in (args.nights // 3, args.nights)
        )
        print(
            f"Night {args.nights} against night {args.nights // 3}: {last:.2f} and {early:.2f} "
            f"{unit}, {last / early:.2f}x (target: at most {COST_TARGET}x)"
        )
    print(f"Nights with a false drift alarm: {drifted} (target: at most {ALARM_TARGET})")
    print(f"Nights with any alarm: {alarmed}")
    rows = sum(map(len, days[FIRST_DAY : FIRST_NIGHT + args.nights]))
    print(f"Disk per million rows: {stored / rows:.0f} MB, and {kept / rows:.0f} MB once pruned")


if __name__ == "__main__":
    main()
