"""How well decisions matched labels, with no figure claiming more than the labels support."""

from fraudbatch.metrics.performance.alarms import drops
from fraudbatch.metrics.performance.figures import evaluate
from fraudbatch.metrics.performance.results import Measured, Metric, Performance, Period
from fraudbatch.metrics.performance.stored import measure

__all__ = ["Measured", "Metric", "Performance", "Period", "drops", "evaluate", "measure"]
