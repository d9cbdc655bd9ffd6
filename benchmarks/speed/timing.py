"""Run commands in turn, and print each one's median time, ratio and peak memory.

This process stays small and imports no library: a child's peak memory starts from its parent's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Job:
    """A command to time, and what to do, untimed, before each run of it."""

    name: str
    command: Sequence[object]
    before: Callable[[], object] = lambda: None
    times: list[float] = field(default_factory=list)
    peak_mb: float = 0.0

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def run(self) -> None:
        self.before()
        for path in self.command:
            _warm(path)
        os.sync()  # An earlier job's unwritten pages are not this one's cost.
        with tempfile.TemporaryFile() as output:
            started = time.perf_counter()
            child = subprocess.Popen(list(map(str, self.command)), stdout=output, stderr=output)
            _, status, usage = os.wait4(child.pid, 0)
            self.times.append(time.perf_counter() - started)
            child.returncode = status
            if status:
                output.seek(0)
                sys.exit(f"{self.name} failed:\n{output.read().decode()[-3000:]}")
        unit = 1 if sys.platform == "darwin" else 1024
        self.peak_mb = max(self.peak_mb, usage.ru_maxrss * unit / 1e6)


def _warm(argument: object) -> None:
    """Bring an input into the page cache, so that no job pays for the disk and the next not."""
    if isinstance(argument, Path) and argument.is_file():
        with argument.open("rb", buffering=0) as file:
            buffer = bytearray(2**20)
            while file.readinto(buffer):
                pass


def race(title: str, ours: Job, *others: Job, runs: int, target: str = "") -> None:
    """Alternate the jobs, so that a slow spell of the machine falls on all alike."""
    for _ in range(runs):
        for job in (ours, *others):
            job.run()
    print(f"\n{title}" + (f"  [target: {target}]" if target else ""))
    for job in (ours, *others):
        ratio = "" if job is ours else f"  {job.seconds / ours.seconds:5.2f}x our time"
        print(f"  {job.name:<36}{job.seconds:7.2f} s {job.peak_mb:6.0f} MB{ratio}", flush=True)
