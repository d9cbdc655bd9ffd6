"""The morning's review file: the night's flagged rows in one ranked list."""

from collections.abc import Iterator, Sequence

import msgspec
import polars as pl

from fraudbatch import columns as c
from fraudbatch.clock import show_day
from fraudbatch.commands.report import scored_batches
from fraudbatch.commands.scoring.chunks import HIDDEN
from fraudbatch.commands.scoring.delivery import stored_flagged
from fraudbatch.commands.session import Session
from fraudbatch.files.ranking import Ranking
from fraudbatch.files.writing import write_table
from fraudbatch.options import RunOptions
from fraudbatch.workspace.matching import repeated
from fraudbatch.workspace.records import Batch
from fraudbatch.workspace.runs import Runs, RunState

_REMEMBERED_DAYS = 60


class Review(msgspec.Struct):
    """A review file, its rows, and how many more the daily limit cut."""

    file: str
    rows: int = 0
    overflow: int = 0


def write_reviews(session: Session, state: RunState, options: RunOptions) -> list[Review]:
    """Put the batches that are in no review file yet into a new one.

    Its extent is saved first, so that a killed pass finishes the same file, with no row twice.
    """
    runs, reviews = Runs(session.workspace), []
    nightly = [
        batch for batch in scored_batches(session) if batch.manifest.nightly and not batch.pruned
    ]
    while pending := [batch for batch in nightly if batch.number > state.reviewed]:
        if state.reviewing <= state.reviewed:
            state.reviewing = pending[-1].number
            runs.save(state)
        if batches := [batch for batch in pending if batch.number <= state.reviewing]:
            reviews.append(_write(session, batches, state, options))
        state.reviewed = state.reviewing
        runs.save(state)
    return reviews


def _write(
    session: Session, batches: Sequence[Batch], state: RunState, options: RunOptions
) -> Review:
    ranking, scored = Ranking(session.scratch), {batch.number for batch in scored_batches(session)}
    worth = pl.col(c.PROBABILITY)
    if options["rank_by"] == "expected_loss":
        worth *= pl.col(c.AMOUNT).abs()
    for batch in batches:
        first_time = ~repeated(batch, scored)
        for frame in stored_flagged(batch):
            frame = frame.filter(first_time[frame[c.ROW].to_numpy()])
            frame = frame.with_columns(pl.col(c.TIME).fill_null(batch.manifest.stored_at))
            ranking.add(frame, frame.select(worth).to_series())
    day = show_day(
        max(batch.manifest.last or batch.manifest.stored_at for batch in batches)
    ).replace(" ", "-")
    path = session.workspace.root / "review" / f"{day}.{batches[-1].number:06}.review.csv"
    review = Review(str(path))
    frames = _limited(ranking.frames(), state, options.get("daily_limit"), review)
    if path.exists():  # Analysts may have it open, so it is only counted.
        for _ in frames:
            pass
    else:
        write_table(frames, path)
    state.queued = dict(sorted(state.queued.items())[-_REMEMBERED_DAYS:])
    return review


def _limited(
    frames: Iterator[pl.DataFrame], state: RunState, limit: int | None, review: Review
) -> Iterator[pl.DataFrame]:
    """Let through each transaction day's best rows, until that day has had its limit."""
    day = pl.col(c.TIME).dt.date().cast(pl.String)
    for frame in frames:
        kept = frame
        if limit:
            before = day.replace_strict(state.queued, default=0, return_dtype=pl.Int64)
            kept = frame.filter(before + pl.int_range(pl.len()).over(day) < limit)
        for name, rows in kept.group_by(day).len().iter_rows():
            state.queued[name] = state.queued.get(name, 0) + rows
        review.rows += len(kept)
        review.overflow += len(frame) - len(kept)
        yield kept.drop(HIDDEN)
