"""Stored rows with their labels: the one table that reports, history and training all read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from fraudbatch import columns as c
from fraudbatch.metrics.labels import (
    FEEDBACK,
    LINE,
    LOADED_AT,
    POSITION,
    Span,
    mature_ranges,
    resolve,
)
from fraudbatch.workspace.matching import split_by_id
from fraudbatch.workspace.records import Batch, Feedback, overlap, scan

_FRAUD, _CHARGEBACK, _REVIEWED = np.uint8(1), np.uint8(2), np.uint8(4)


@dataclass
class Marks:
    """Each row's labels, in one byte, by its position in a run of batches."""

    state: np.ndarray
    known: list[pl.DataFrame] = field(default_factory=list)

    def grow(self, rows: int) -> None:
        self.state = np.concatenate([self.state, np.zeros(rows, np.uint8)])

    def note(self, winners: pl.DataFrame) -> None:
        """Take in rows of POSITION, LABEL, CHARGEBACK, REVIEWED and KNOWN."""
        bits = ((c.LABEL, _FRAUD), (c.CHARGEBACK, _CHARGEBACK), (c.REVIEWED, _REVIEWED))
        self.state[winners[POSITION].to_numpy()] = sum(
            winners[n].to_numpy() * bit for n, bit in bits
        )
        self.known.append(winners.filter(c.LABEL).select(POSITION, c.KNOWN))


class Ledger:
    """Some batches, and the labels that have won for their rows."""

    def __init__(self, batches: Sequence[Batch], marks: Marks, spans: Sequence[Span] = ()) -> None:
        self.batches = batches
        self._starts = _starts(batches)
        self._marks = marks
        self._spans = spans

    @classmethod
    def match(
        cls,
        batches: Sequence[Batch],
        feedback: Sequence[Feedback],
        scratch: Path,
        *,
        others: Sequence[Batch] = (),
    ) -> "Ledger":
        """Match labels to batches.

        Args:
            others: Batches that will not be read, but whose ids can make a label ambiguous.
        """
        relevant = [
            file for file in feedback if file.labels and any(_may_label(file, b) for b in batches)
        ]
        # A list that matches nothing at all has the wrong ids, and proves no row genuine.
        unproven = [f for f in feedback if f.manifest.covers and f.manifest.waiting == f.labels > 0]
        everything = [*batches, *(others if any(not f.manifest.first for f in relevant) else ())]
        marks = Marks(np.zeros(sum(batch.rows for batch in everything), np.uint8))
        matched: set[int] = set()
        if relevant:
            count = sum(file.labels for file in relevant)
            for labels, rows in split_by_id(_labels(relevant), count, _rows(everything), scratch):
                resolved = resolve(rows, labels)
                marks.note(resolved.winners)
                matched.update(resolved.tallies.filter(pl.col("matched") > 0)[FEEDBACK])
        trusted = (f for f in feedback if f not in unproven or f.number in matched)
        return cls(batches, marks, [f.manifest.covers for f in trusted if f.manifest.covers])

    def known_frauds(self, batch: Batch) -> pl.DataFrame:
        """Give ROW and KNOWN for a batch's frauds. KNOWN is null where no label is dated."""
        empty = pl.DataFrame(schema={POSITION: pl.Int64, c.KNOWN: pl.Datetime("us")})
        self._marks.known = [pl.concat([empty, *self._marks.known])]
        row = pl.col(POSITION) - self._starts[batch.number]
        own = self._marks.known[0].filter(row.is_between(0, batch.rows, "left"))
        return own.select(row.cast(pl.UInt32).alias(c.ROW), c.KNOWN)

    def frames(
        self, batch: Batch, columns: Sequence[str], maturity_days: float
    ) -> Iterator[pl.DataFrame]:
        """Yield each part, with TIME, BATCH, ROW, LABEL, CHARGEBACK, REVIEWED, MATURE, COMPLETE."""
        start = self._starts[batch.number]
        state = self._marks.state[start : start + batch.rows]
        ranges = mature_ranges(self._spans, timedelta(maturity_days))
        mature = pl.any_horizontal(
            pl.lit(False), *(pl.col(c.TIME).is_between(*span) for span in ranges)
        )
        complete = self._complete(batch, state)
        offset = 0
        for frame in batch.frames(list(dict.fromkeys([c.TIME, *columns]))):
            bits = state[offset : offset + len(frame)]
            yield frame.with_columns(
                pl.lit(batch.number, pl.UInt32).alias(c.BATCH),
                pl.int_range(offset, offset + len(frame), dtype=pl.UInt32).alias(c.ROW),
                pl.when(pl.Series(bits > 0)).then(pl.Series(bits & _FRAUD > 0)).alias(c.LABEL),
                pl.Series(c.CHARGEBACK, bits & _CHARGEBACK > 0),
                pl.Series(c.REVIEWED, bits & _REVIEWED > 0),
                mature.fill_null(False).alias(c.MATURE),
                complete.alias(c.COMPLETE),
            )
            offset += len(frame)

    @staticmethod
    def _complete(batch: Batch, state: np.ndarray) -> pl.Expr:
        """Tell the rows of each day on which every row of the batch has a label.

        A day must also have a genuine row that was not flagged, or a day with a few rows, all of
        them reviewed or charged back, would pass for a fair sample.
        """
        if not (state == _REVIEWED).any() or batch.manifest.model is None:
            return pl.lit(False)
        day = pl.col(c.TIME).dt.epoch("d").fill_null(np.iinfo(np.int32).min)
        gaps, proofs, offset = set[int](), set[int](), 0
        for frame in batch.frames([c.TIME, c.FLAGGED]):
            bits, days = state[offset : offset + len(frame)], frame.select(day).to_series()
            gaps.update(days.filter(bits == 0).unique())
            proofs.update(days.filter((bits == _REVIEWED) & ~frame[c.FLAGGED].to_numpy()).unique())
            offset += len(frame)
        return day.is_in(sorted(proofs - gaps)) if proofs - gaps else pl.lit(False)


def tally(
    file: Feedback, batches: Sequence[Batch], earlier: Sequence[Feedback], scratch: Path
) -> Counter[str]:
    """Count how many of a file's labels are "matched", "ambiguous", or "changed" an earlier one."""
    span = file.manifest.first, file.manifest.last
    batches = [batch for batch in batches if batch.overlaps(*span)]
    rivals = [f for f in earlier if f.labels and overlap(f.manifest.first, f.manifest.last, *span)]
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    if not batches or not file.labels:
        return Counter()
    passing = pl.concat([_rows(batches), *([_labels(rivals)] if rivals else [])], how="diagonal")
    for labels, both in split_by_id(_labels([file]), file.labels, passing, scratch):
        near = both.join(labels.lazy().select(c.ID), on=c.ID, how="semi").collect(
            engine="streaming"
        )
        rows = near.filter(pl.col(POSITION).is_not_null()).select(c.ID, c.TIME, POSITION)
        if rivals:
            labels = pl.concat(
                [labels, near.filter(pl.col(POSITION).is_null()).select(labels.columns)]
            )
        for line in resolve(rows.lazy(), labels).tallies.iter_rows(named=True):
            counts[line.pop(FEEDBACK)].update(line)
    return counts[file.number]


def _may_label(file: Feedback, batch: Batch) -> bool:
    manifest = file.manifest
    # Labels that had all found their transactions cannot be about later ones.
    last = manifest.last or (None if manifest.waiting else manifest.loaded_at)
    return batch.overlaps(manifest.first, last)


def _starts(batches: Sequence[Batch]) -> dict[int, int]:
    starts = accumulate((batch.rows for batch in batches), initial=0)
    return {batch.number: start for batch, start in zip(batches, starts, strict=False)}


def _rows(batches: Sequence[Batch]) -> pl.LazyFrame:
    paths = [path for batch in batches for path in batch.paths()]
    rows = scan(paths, {c.ID: pl.String(), c.TIME: pl.Datetime("us")}).with_row_index(POSITION)
    return rows.with_columns(pl.col(POSITION).cast(pl.Int64))


def _labels(feedback: Sequence[Feedback]) -> pl.LazyFrame:
    return pl.concat(
        scan(file.paths())
        .with_row_index(LINE)
        .with_columns(
            pl.lit(file.number, pl.UInt32).alias(FEEDBACK),
            pl.lit(file.manifest.chargebacks).alias(c.CHARGEBACK),
            pl.lit(file.manifest.loaded_at, pl.Datetime("us")).alias(LOADED_AT),
        )
        for file in feedback
    )
