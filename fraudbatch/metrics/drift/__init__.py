"""Drift: has a batch left the range of ordinary days? The method is in docs/drift.md."""

from fraudbatch.metrics.drift.counts import Counts, count, sample_share
from fraudbatch.metrics.drift.judge import Change, Drift, judge
from fraudbatch.metrics.drift.reference import Reference, Usual, build_reference

__all__ = [
    "Change",
    "Counts",
    "Drift",
    "Reference",
    "Usual",
    "build_reference",
    "count",
    "judge",
    "sample_share",
]
