"""Self-contained HTML pages. Importing this module imports matplotlib and Jinja2."""

import re
from functools import cache
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from fraudbatch.clock import show_day, show_time
from fraudbatch.reporting import charts, drift_charts, text
from fraudbatch.reporting.canvas import shorten
from fraudbatch.reporting.summary import Summary


def report_page(summary: Summary) -> str:
    """Render the report. The same summary always gives the same page."""
    champion = next((model for model in summary.models if model.champion), None)
    return _render(
        "report.html",
        summary=summary,
        champion=champion,
        curves=charts.curves({"All rows": summary.performance})
        + charts.calibration(summary.performance),
        trends=charts.trends(summary.periods, champion.promised if champion else None),
        drift_trends=drift_charts.trends(summary.drift.trend),
        changes=drift_charts.changes(summary.drift.changes),
    )


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fraudbatch.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        percent=text.percent, decimal=text.decimal, count=text.count, figure=text.figure
    )
    environment.filters.update(
        number="{:,.0f}".format,
        money="{:,.2f}".format,
        day=show_day,
        time=show_time,
        file_name=lambda path: PurePath(path).name,
        clip=lambda words, width=500: shorten(str(words), width),
        commands=_commands,
    )
    return environment


def _commands(message: str) -> Markup:
    """Escape a message, and set its `commands` as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))
