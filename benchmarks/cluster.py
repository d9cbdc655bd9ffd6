"""Time `score --cluster` with one worker and with two, and find where scaling stops.

    FRAUDBATCH_TEST_DATA=DIR python benchmarks/cluster.py [--rows 12000000] [--format parquet]

The input is `creditcard`, repeated with fresh ids. Every process has one thread and listens on
loopback. The coordinator and the scheduler need a core between them, so a fair figure needs three.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil
from distributed import Client

import fraudbatch

ONE_THREAD = {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1"}
TARGET = 1.7


class Cluster:
    """A real `dask scheduler` and its `dask worker` processes."""

    def __init__(self, folder, cleanup):
        self._folder, self._cleanup, self.workers = folder, cleanup, []
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None, "the scheduler did not start"
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]
        self.client = cleanup.enter_context(Client(self.address, set_as_default=False))

    def grow_to(self, count):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        flags = ["--nthreads", "1", "--no-nanny", "--local-directory", self._folder]
        while len(self.workers) < count:
            self.workers.append(self._start("worker", self.address, *flags))
        self.client.wait_for_workers(count, timeout=120)

    def _start(self, *args):
        # With no dashboard Dask still serves a health page, which this keeps on loopback.
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *args, *local]
        process = psutil.Popen(command, env=os.environ | ONE_THREAD, stderr=subprocess.DEVNULL)
        self._cleanup.enter_context(process)
        self._cleanup.callback(lambda: process.poll() is None and process.kill())
        return process


@contextmanager
def started(folder):
    with ExitStack() as cleanup:
        yield Cluster(folder, cleanup)


class Timing(NamedTuple):
    wall: float
    coordinator: float
    scheduler: float
    workers: float


def timed(cluster, source, workspace):
    """Score and store the file through the command line. Give wall and CPU seconds."""

    def clocks():
        workers = sum(sum(worker.cpu_times()[:2]) for worker in cluster.workers)
        scheduler = sum(cluster.scheduler.cpu_times()[:2])
        return time.perf_counter(), sum(os.times()[2:4]), scheduler, workers

    command = [sys.executable, "-m", "fraudbatch", "score", source, "--workspace", workspace]
    before = clocks()
    done = subprocess.run(
        [*command, "--cluster", cluster.address, "--json"],
        env=os.environ | ONE_THREAD,
        capture_output=True,
        check=True,
    )
    timing = Timing(*(end - start for start, end in zip(before, clocks(), strict=True)))
    (batch,) = json.loads(done.stdout)["batches"]
    fraudbatch.withdraw(batch["batch"], workspace=workspace)  # So that it is scored afresh.
    shutil.rmtree(workspace / "batches" / f"{batch['batch']:06}")
    return timing, Path(batch["flagged_file"]).read_bytes()


def write_inputs(folder, rows, kind):
    data = Path(os.environ["FRAUDBATCH_TEST_DATA"], "creditcard.csv.gz")
    cards = pl.read_csv(data, schema_overrides={"Time": pl.Float64})
    cards.with_row_index("transaction_id").write_parquet(folder / "train.parquet")
    later = cards.drop("Class").with_columns(pl.col("Time") + 2 * 86_400).lazy()
    large = pl.concat([later] * (rows // len(cards) + 1)).head(rows)
    large = large.with_row_index("transaction_id", len(cards))
    for name, table in (("large", large), ("small", large.head(1000))):
        getattr(table, f"sink_{kind}")(folder / f"{name}.{kind}")
    return folder / f"large.{kind}", folder / f"small.{kind}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=12_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, started(Path(name)) as cluster:
        folder, workspace, best = Path(name), Path(name, "workspace"), {}
        large, small = write_inputs(folder, args.rows, args.format)
        fraudbatch.train(folder / "train.parquet", workspace=workspace)
        fraudbatch.score(large, workspace=workspace, no_keep=True, output=folder / "local.csv")
        for count in (1, 2):
            cluster.grow_to(count)
            fixed = min(timed(cluster, small, workspace)[0] for _ in range(2))  # It warms them too.
            runs = [timed(cluster, large, workspace) for _ in range(args.repeats)]
            assert all(output == (folder / "local.csv").read_bytes() for _, output in runs)
            best[count] = run = min(timing for timing, _ in runs)
            print(
                f"{count} of 2 workers: {run.wall:.2f} s for {args.rows:,} rows. CPU seconds: "
                f"coordinator {run.coordinator:.2f}, scheduler {run.scheduler:.2f}, "
                f"workers {run.workers:.2f}"
            )
    serial, spread = run.coordinator + run.scheduler, run.workers
    start_up = fixed.coordinator + fixed.scheduler
    print("Output: equal to the local run's (target: equal)")
    print(f"Speed-up: {best[1].wall / run.wall:.2f}x on {os.cpu_count()} cores (target: {TARGET}x)")
    print(f"Serial share: {serial / (serial + spread):.0%}, of which start-up is {start_up:.2f} s")
    print(
        f"Scaling stops at about {spread / serial:.1f} workers, whose time then equals that share"
    )
    print(f"With start-up left out, as for ever larger inputs: {spread / (serial - start_up):.1f}")


if __name__ == "__main__":
    main()
