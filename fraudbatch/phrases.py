"""Small pieces of wording that summaries and messages share."""

import os
from pathlib import Path

LISTED = 10


def counted(count: int, noun: str, plural: str = "") -> str:
    """Give "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def shown(path: str | Path) -> str:
    """Shorten a path that lies below the working folder."""
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def messages(alarms: list[str], notes: list[str]) -> list[str]:
    """Give the terminal lines for notes and alarms, with the first few of each."""
    lines = []
    for title, texts in (("Note", notes), ("ALARM", alarms)):
        lines += [f"{title}: {text}" for text in texts[:LISTED]]
        if more := len(texts[LISTED:]):
            lines.append(f"{title}: and {more:,} more, which --json lists.")
    return lines
