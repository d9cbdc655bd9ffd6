"""A run of scoring: several files, one model, each file stored or not and delivered."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl

from fraudbatch import columns as c
from fraudbatch.commands.intake import Account, Mapper, Opened, publish_rejected
from fraudbatch.commands.scoring import past
from fraudbatch.commands.scoring.chunks import HIDDEN, ChunkScorer, LoadedModel, Task
from fraudbatch.commands.scoring.delivery import Delivery, stored_flagged
from fraudbatch.commands.scoring.passes import DriftJudge, Pass
from fraudbatch.commands.scoring.results import BatchResult, ScoreResult
from fraudbatch.commands.session import Session, about, digest, explained, is_passing, read_options
from fraudbatch.errors import FraudbatchError
from fraudbatch.files.locations import STREAM, Source
from fraudbatch.files.ranking import Ranking
from fraudbatch.files.writing import write_json, write_table
from fraudbatch.metrics import drift
from fraudbatch.model.bundle import Model
from fraudbatch.options import ScoreOptions
from fraudbatch.phrases import counted
from fraudbatch.threads import map_in_threads
from fraudbatch.workspace.matching import record_repeats, repeated
from fraudbatch.workspace.records import Batch, BatchDrift, BatchManifest
from fraudbatch.workspace.store import now


@dataclass
class _Input:
    index: int
    source: Source
    content: str | None = None
    keys: Batch | None = None
    history: past.Placed | None = None
    chosen: dict[int, np.ndarray] = field(default_factory=dict)
    result: BatchResult | None = None


class Scoring:
    """Scores files with one model. A file that fails does not stop the rest.

    Args:
        keep: Store the rows. The caller holds the workspace's lock.
        once: Skip content that any model has scored, not only this one.
        nightly: The batches belong in the next review file.
    """

    def __init__(
        self,
        session: Session,
        model: Model,
        options: ScoreOptions,
        *,
        keep: bool,
        once: bool = False,
        nightly: bool = False,
    ) -> None:
        self._session, self._workspace = session, session.workspace
        self._model, self._options = model, options
        self._keep, self._once, self._nightly = keep, once, nightly
        self._threshold = float(np.float32(options.get("threshold", model.spec.threshold)))
        self._every_row = options.get("all", False)
        self._reading = digest(asdict(read_options(options)), options.get("derive"))
        self._writing = digest(options["reasons"], options.get("show_cards", False))
        self._judge = DriftJudge(session, model)

    def run(self, sources: Sequence[Source]) -> ScoreResult:
        inputs = [_Input(index, source) for index, source in enumerate(sources)]
        output = str(self._options["output"]) if "output" in self._options else None
        # From a pipe to a pipe, rows leave as they are found.
        self._in_order = self._every_row or (output == STREAM and sources[0].is_stream)
        self._delivery = Delivery(self._session, output, len(inputs), in_order=self._in_order)
        self._mapper = self._connect()
        for item in inputs:
            with self._trying(item):
                if self._keep and not item.source.is_stream:
                    item.content = item.source.digest()
        if self._model.spec.schema.history:
            self._find_history([i for i in inputs if not i.result and not self._reusable(i)])
        if top := self._options.get("top"):
            self._choose_top(inputs, top)
        for item in inputs:
            with self._trying(item):
                item.result = item.result or self._score(item)
        self._delivery.finish()
        return self._summary([item.result for item in inputs if item.result])

    @contextmanager
    def _trying(self, item: _Input) -> Iterator[None]:
        try:
            with explained():
                yield
        except FraudbatchError as error:
            message, retry = about(item.source, error), is_passing(error)
            item.result = BatchResult(
                input=item.source.name, status="failed", error=message, retry=retry
            )

    @cached_property
    def _loaded(self) -> LoadedModel:
        return LoadedModel(self._model)

    def _connect(self) -> Mapper:
        if address := self._options.get("cluster"):
            from fraudbatch.commands.scoring.cluster import connected

            return self._session.cleanup.enter_context(connected(address, self._session.scratch))
        return map_in_threads

    def _open(self, item: _Input) -> Opened:
        return Opened.of(item.source, self._model.spec.schema, self._options)

    def _twin(self, item: _Input) -> Batch | None:
        """Find the batch that holds this content as this run would store it."""
        for batch in self._workspace.batches() if item.content else ():
            stored = batch.manifest
            if stored.content == item.content and stored.model:
                own = (self._model.version, self._threshold, self._reading)
                if self._once or (stored.model, stored.threshold, stored.reading) == own:
                    return batch
        return None

    def _reusable(self, item: _Input) -> Batch | None:
        """Find the batch whose stored flagged rows are the output asked for."""
        twin = self._twin(item)
        same = (
            twin
            and twin.manifest.writing == self._writing
            and not twin.pruned
            and not self._every_row
        )
        return twin if same or self._once else None

    def _find_history(self, inputs: Sequence[_Input]) -> None:
        """Let the files of one run see each other's rows, whatever their order."""
        for item in inputs:
            with self._trying(item):
                item.keys = past.read_keys(
                    self._session, self._open(item), item.index, self._mapper
                )
        together = past.without_repeats([i.keys for i in inputs if i.keys], self._session.scratch)
        placed = self._place(together) if together else {}
        for item in inputs:
            item.history = placed.get(item.keys.number) if item.keys else None

    def _place(self, files: Sequence[Batch]) -> dict[int, past.Placed]:
        history = self._model.spec.schema.history
        assert history
        return past.place(
            self._session, history, files, self._mapper if "cluster" in self._options else None
        )

    def _prepare(
        self, item: _Input, folder: Path | None = None
    ) -> tuple[Opened, ChunkScorer, Iterator[Task]]:
        if item.keys and not item.history:  # It repeats an earlier file, which is stored by now.
            item.history = self._place([item.keys])[item.keys.number]
        opened = self._open(item)
        table = opened.table
        scorer = ChunkScorer(
            self._loaded,
            opened.reader,
            opened.preparer,
            item.history.features if item.history else None,
            self._threshold,
            self._options["reasons"],
            self._every_row,
            None if self._options.get("show_cards") else opened.masks(),
            drift.sample_share(table.rows_estimate),
            folder,
            self._workspace.secret if folder else "",
        )
        none = np.empty(0, np.int64) if "top" in self._options else None
        tasks = (
            Task(
                part,
                piece,
                item.history.offsets[part] if item.history else 0,
                item.chosen.get(part, none),
            )
            for part, piece in enumerate(table.pieces(opened.reader))
        )
        return opened, scorer, tasks

    def _choose_top(self, inputs: Sequence[_Input], top: int) -> None:
        """Score everything once to find the run's most suspicious rows, ties in input order."""
        best = pl.DataFrame(
            schema={"score": pl.Float32, "input": pl.Int32, "part": pl.Int32, "row": pl.Int64}
        )
        for item in (item for item in inputs if not item.result):
            with self._trying(item):
                _, scorer, tasks = self._prepare(item)
                so_far = best
                for part, scores in enumerate(self._mapper(scorer.probabilities, tasks)):
                    rows = np.flatnonzero(
                        scores > (so_far["score"][-1] if len(so_far) == top else -1)
                    )
                    found = pl.DataFrame(
                        {"score": scores[rows], "input": item.index, "part": part, "row": rows},
                        best.schema,
                    )
                    so_far = (
                        pl.concat([so_far, found])
                        .sort("score", descending=True, maintain_order=True)
                        .head(top)
                    )
                best = so_far
        for index, part, rows in best.group_by("input", "part").agg("row").iter_rows():
            inputs[index].chosen[part] = np.array(rows)

    def _score(self, item: _Input) -> BatchResult:
        name = item.source.name
        if batch := self._reusable(item):
            return self._from_store(batch, name, again=True)
        twin = self._twin(item)
        store = self._keep and not twin
        folder = cache(self._session.stage)
        opened, scorer, tasks = self._prepare(item, folder() if store else None)
        ranking = Ranking(self._session.scratch) if store or not self._in_order else None
        done = Pass(opened, Account(name, folder), ranking)
        frames = done.run(scorer, tasks, map if item.source.is_stream else self._mapper)
        tag = self._workspace.next_number() if store else self._delivery.tag(item.index)
        sent = None
        if self._in_order:
            sent = self._delivery.send(frames, name, tag, numbers=opened.numbers())
        else:
            deque(frames, maxlen=0)
        verdict = self._judge.judge(done)
        alarms = done.account.alarms() + (item.history.alarms if item.history else [])
        alarms += verdict.drift.messages if verdict.drift else []
        if store and item.source.is_stream:
            item.content = item.source.digest()
            twin = self._twin(item)
        if store and not twin:
            return self._from_store(self._store(item, done, verdict, alarms), name, sent=sent)
        if sent is None and ranking:
            sent = self._delivery.send(ranking.frames(), name, tag, numbers=opened.numbers())
        account = done.account
        return BatchResult(
            input=name,
            status="skipped" if twin and twin.manifest.writing == self._writing else "scored",
            batch=twin.number if twin else None,
            rows=account.good + account.rejected,
            scored=account.good,
            flagged=done.flagged,
            rejected=account.rejected,
            flagged_file=sent,
            rejected_file=publish_rejected(self._workspace, folder(), name, tag)
            if account.rejected
            else None,
            drift=verdict.drift,
            drift_why=verdict.why,
            alarms=alarms,
        )

    def _store(self, item: _Input, done: Pass, verdict: BatchDrift, alarms: list[str]) -> Batch:
        account, schema = done.account, self._model.spec.schema
        assert item.content and done.ranking
        manifest = BatchManifest(
            source=item.source.name,
            content=item.content,
            reading=self._reading,
            stored_at=now(),
            parts=account.parts,
            columns=[*schema.stored_columns(), c.PROBABILITY, c.FLAGGED],
            inputs=schema.definitions(),
            first=account.first,
            last=account.last,
            rejected=account.rejected,
            repeats=[],
            model=self._model.version,
            threshold=self._threshold,
            flagged=done.flagged,
            writing=self._writing,
            nightly=self._nightly,
            drift_alarm=bool(verdict.drift and verdict.drift.alarm),
            alarms=alarms,
        )
        staged = Batch(0, account.folder(), manifest)
        write_table(done.ranking.frames(), staged.flagged_path)
        write_json(staged.drift_path, verdict)
        staged = record_repeats(staged, self._workspace.batches(), self._session.scratch)
        return self._workspace.add_batch(staged)

    def _from_store(
        self, batch: Batch, name: str, *, again: bool = False, sent: str | None = None
    ) -> BatchResult:
        stored, verdict = batch.manifest, batch.drift()
        if sent is None and not batch.pruned:
            frames = (frame.drop(HIDDEN) for frame in stored_flagged(batch))
            sent = self._delivery.send(frames, stored.source, batch.number, again=again)
        scored = (
            {other.number for other in self._workspace.batches() if other.manifest.model}
            if stored.repeats
            else set()
        )
        repeats = int(repeated(batch, scored).sum())
        earlier = ", ".join(str(number) for number in stored.repeats if number in scored)
        note = (
            f"{counted(repeats, 'row')} had been scored before, in batch {earlier}, and "
            "count there "
            "only. If that batch was wrong, take it out with 'fraudbatch withdraw NUMBER'."
        )
        return BatchResult(
            input=name,
            status="skipped" if again else "scored",
            batch=batch.number,
            rows=batch.rows + stored.rejected,
            scored=batch.rows,
            flagged=stored.flagged,
            rejected=stored.rejected,
            repeats=repeats,
            flagged_file=sent,
            rejected_file=publish_rejected(
                self._workspace, batch.folder, stored.source, batch.number
            ),
            drift=verdict.drift,
            drift_why=verdict.why,
            alarms=stored.alarms,
            notes=[note] if repeats else [],
        )

    def _summary(self, batches: list[BatchResult]) -> ScoreResult:
        def named(batch: BatchResult, text: str) -> str:
            return (
                f"{Path(batch.input).name}: {text}" if len(batches) > 1 or self._nightly else text
            )

        return ScoreResult(
            model=self._model.version,
            threshold=None if "top" in self._options else self._threshold,
            trial=False,
            rows=sum(batch.rows for batch in batches),
            scored=sum(batch.scored for batch in batches),
            flagged=sum(batch.flagged for batch in batches),
            rejected=sum(batch.rejected for batch in batches),
            batches=batches,
            alarms=[named(batch, text) for batch in batches for text in batch.alarms],
            notes=[named(batch, text) for batch in batches for text in batch.notes],
        )
