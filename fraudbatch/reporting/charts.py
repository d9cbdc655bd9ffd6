"""Charts of performance, which the report, the model card and the comparison share."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from fraudbatch.metrics.performance import Performance, Period
from fraudbatch.reporting.canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Chart,
    label_steps,
    line,
    percent_axes,
)

UNIT = (-0.02, 1.02)


def curves(models: Mapping[str, Performance]) -> list[Chart]:
    """Draw the precision-recall and ROC curves, each with a dot at the decisions made."""
    drawn = [(name, p, p.curve) for name, p in models.items() if p.curve]
    if not drawn:
        return []
    dot = "The dot marks the threshold in use."
    pr, roc = Chart("Precision and recall", dot), Chart("ROC curve", dot)
    with pr.draw("Recall", "Precision", left=0.2) as axes:
        for (name, now, curve), colour in zip(drawn, cycle(COLOURS)):
            # Each step's precision holds back to the recall before it, as in average precision.
            x, y = [0, *curve.recall], [curve.precision[0], *curve.precision]
            line(axes, x, y, name, colour, drawstyle="steps-pre")
            if now.tp is not None and now.fp is not None and now.tp + now.fp:
                axes.plot(now.recall.value or 0, now.tp / (now.tp + now.fp), **_dot(colour))
        axes.set(xlim=UNIT, ylim=(-0.02, 1.04))
        percent_axes(axes, "xy")
    with roc.draw("Genuine rows flagged (log scale)", "Recall", left=0.2) as axes:
        # On a linear axis every threshold that a team could afford sits on the left edge.
        floor = min(min(r for r in curve.false_alarm_rate if r) for _, _, curve in drawn) / 2
        floor = min(floor, 1e-3)
        for (name, now, curve), colour in zip(drawn, cycle(COLOURS)):
            # Tied scores make a straight segment, which has to bend on this axis.
            grid = np.geomspace(floor, 1, 60)
            between = np.interp(grid, [0, *curve.false_alarm_rate], [0, *curve.recall])
            rates = np.sort(np.maximum([*curve.false_alarm_rate, *grid], floor))
            line(axes, np.log10(rates).tolist(), sorted([*curve.recall, *between]), name, colour)
            if now.fp is not None and now.tn is not None:
                rate = max(now.fp / max(now.fp + now.tn, 1), floor)
                axes.plot(np.log10(rate), now.recall.value or 0, **_dot(colour))
        powers = range(0, int(np.log10(floor)) - 1, -1 if floor > 1e-5 else -2)
        axes.set_xticks(powers, [_power(power) for power in powers])
        axes.set_ylim(-0.02, 1.04)
        percent_axes(axes, "y")
    return [pr, roc]


def calibration(performance: Performance) -> list[Chart]:
    """Plot how often rows were fraud against the probability that they were given."""
    if not (bins := performance.calibration):
        return []
    chart = Chart("Calibration", "On the diagonal, a probability of 30% is fraud 30% of the time.")
    with chart.draw("Probability given", "Share that was fraud", left=0.2) as axes:
        predicted = [band.predicted for band in bins]
        low, high = np.array([(band.observed.low, band.observed.high) for band in bins]).T
        line(axes, [0, 1], [0, 1], colour=GREY, linewidth=0.8, linestyle="--")
        axes.vlines(predicted, low, high, color=BLUE, alpha=0.25, linewidth=2.5)
        line(axes, predicted, [band.observed.value for band in bins], marker="o")
        axes.set(xlim=UNIT, ylim=(-0.02, 1.04))
        percent_axes(axes, "xy")
    return [chart]


def trends(periods: Sequence[Period], promised: Performance | None) -> list[Chart]:
    """Plot each figure over time. Figures that are never known get no chart."""
    if len(periods) < 2:
        return []
    labels, steps = [period.label for period in periods], range(len(periods))
    figures = [period.performance for period in periods]
    top = [now.top_k for now in figures if now.top_k]
    series = [
        ("Precision", [now.precision for now in figures], promised.precision if promised else None),
        ("Recall", [now.recall for now in figures], promised.recall if promised else None),
        ("PR-AUC", [now.pr_auc for now in figures], promised.pr_auc if promised else None),
        (f"Precision in the top {top[0].k:,} a day", [best.rows for best in top], None),
    ]
    charts = []
    for title, metrics, promise in series:
        if all(metric.value is None for metric in metrics):
            continue
        charts.append(chart := Chart(title))
        with chart.draw(left=0.14) as axes:
            low, high = np.array([(metric.low, metric.high) for metric in metrics], float).T
            axes.vlines(steps, low, high, color=BLUE, alpha=0.18, lw=min(7, 130 / len(steps)))
            line(axes, steps, [m.value for m in metrics], "Measured", marker="o", markersize=2.2)
            if promise and promise.value is not None:
                level = [promise.value] * 2
                line(axes, [-0.5, len(steps) - 0.5], level, "Promised", ORANGE, ls="--", lw=1)
            axes.set_ylim(-0.02, 1.04)
            percent_axes(axes, "" if title == "PR-AUC" else "y")
            label_steps(axes, labels)
        if any(metric.lower_bound for metric in metrics):
            chart.caption = "Periods with no verdicts show a lower bound."

    amounts = [(now.amount_caught, now.amount_missed) for now in figures]
    if any(caught or missed for caught, missed in amounts):
        charts.append(chart := Chart("Fraud amount", legend=[("Caught", BLUE), ("Missed", ORANGE)]))
        with chart.draw(left=0.14) as axes:
            caught, missed = np.nan_to_num(np.array(amounts, float)).T
            width = min(14, 130 / len(steps))
            axes.vlines(steps, 0, caught, color=BLUE, lw=width)
            axes.vlines(steps, caught, caught + missed, color=ORANGE, lw=width)
            axes.yaxis.set_major_formatter(lambda value, _: compact(value))
            axes.set_ylim(bottom=0)
            label_steps(axes, labels)
        if any(missed is None for _, missed in amounts):
            chart.caption = "In some periods, missed fraud cannot be seen."

    charts.append(chart := Chart("Label coverage"))
    with chart.draw(left=0.14) as axes:
        reviewed = [n.coverage.reviewed / n.flagged if n.flagged else None for n in figures]
        settled = [now.coverage.settled / now.rows for now in figures]
        line(axes, steps, reviewed, "Alerts with a verdict", marker="o", markersize=2.2)
        line(axes, steps, settled, "Rows settled", ORANGE, linestyle="--", linewidth=1.2)
        axes.set_ylim(-0.02, 1.04)
        percent_axes(axes, "y")
        label_steps(axes, labels)
    return charts if any(now.coverage.labelled or now.coverage.settled for now in figures) else []


def compact(value: float) -> str:
    """Give "12.5k" for an axis."""
    for size, letter in [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")]:
        if abs(value) >= size:
            return f"{value / size:.3g}{letter}"
    return f"{value:.3g}"


def _dot(colour: str) -> dict[str, Any]:
    return {"marker": "o", "markersize": 7, "color": colour, "markeredgecolor": "white"}


def _power(exponent: int) -> str:
    return f"{100 * 10.0**exponent:.{max(0, -exponent - 2)}f}%"
