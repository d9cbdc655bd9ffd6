"""The ``run`` command: one pass over the watched folders, or a pass after pass."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Unpack, cast

import msgspec
import numpy as np

from fraudbatch import logs
from fraudbatch.commands.feedback import FileResult, finish, load
from fraudbatch.commands.night import webhook
from fraudbatch.commands.night.inbox import Arrivals
from fraudbatch.commands.night.review import Review, write_reviews
from fraudbatch.commands.report import recent_since, scored_batches, summary_of, write_report
from fraudbatch.commands.retrain import RetrainResult, challenge
from fraudbatch.commands.scoring.results import BatchResult
from fraudbatch.commands.scoring.run import Scoring
from fraudbatch.commands.session import Session, digest, session_for
from fraudbatch.errors import FraudbatchError, IncompleteError, UsageError
from fraudbatch.options import FeedbackFolder, RunOptions, ScoreOptions
from fraudbatch.phrases import LISTED, counted, messages, shown
from fraudbatch.settings import resolve
from fraudbatch.workspace.runs import Runs
from fraudbatch.workspace.store import Workspace, now

DEFAULT_FEEDBACK: list[FeedbackFolder] = [
    {"folder": "verdicts"},
    {"folder": "chargebacks", "all_fraud": True},
]
USUAL_BATCHES = 28
MIN_USUAL_BATCHES = 5


class RunResult(msgspec.Struct, kw_only=True):
    """One pass. It is also the record kept in the workspace.

    Attributes:
        waiting: Files that were still being written.
        headlines: The kinds of alarm, in words that hold nothing from any row.
    """

    started: datetime = msgspec.field(default_factory=now)
    seconds: float = 0.0
    champion: str | None = None
    batches: list[BatchResult] = []
    feedback: list[FileResult] = []
    waiting: list[str] = []
    reviews: list[Review] = []
    retrain: RetrainResult | None = None
    html: str | None = None
    errors: list[str] = []
    alarms: list[str] = []
    headlines: list[str] = []
    notes: list[str] = []

    @property
    def idle(self) -> bool:
        return not (self.batches or self.feedback or self.reviews or self.html or self.errors)

    def alarm(self, headline: str, *details: str) -> None:
        if details:
            self.headlines.append(headline)
            self.alarms += details

    def lines(self) -> list[str]:
        lines = [file.line() for file in self.feedback[-LISTED:]]
        lines += [batch.line() for batch in self.batches[-LISTED:]]
        if self.waiting:
            lines.append(
                f"Waiting for {counted(len(self.waiting), 'file')} that changed moments ago "
                "(see --settle-seconds)."
            )
        lines += (self.retrain.lines() if self.retrain else []) + ["Nothing new."] * self.idle
        lines += messages(self.alarms, self.notes)
        for review in self.reviews:
            more = f", {review.overflow:,} more over the daily limit" if review.overflow else ""
            lines.append(f"Review file ({counted(review.rows, 'row')}{more}): {shown(review.file)}")
        return lines + ([f"Report: {shown(self.html)}"] if self.html else [])


def run(**given: Unpack[RunOptions]) -> RunResult:
    """Do the night: load new feedback, score new files, retrain when due, and report.

    With ``watch``, go on until SIGTERM, and give the last pass.

    Raises:
        IncompleteError: Something failed. The rest was done, as its ``result`` shows.
    """
    options = resolve(RunOptions, given)
    if not options.get("watch"):
        result = _recorded_pass(options)
        if result.errors:
            raise IncompleteError("\n".join(result.errors), result)
        return result
    with _stop_signal() as stop:
        while True:
            result = _recorded_pass(options)
            for error in result.errors:
                logs.event("failed", level=logging.ERROR, error=error)
            if stop.wait(options["poll_seconds"]):
                return result
            try:
                options = resolve(RunOptions, given)
            except FraudbatchError as error:
                logs.event("keeping the earlier settings", level=logging.ERROR, error=str(error))


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    """Let SIGTERM end the watch once the pass in hand is over."""
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("Only the main thread can watch. From another, call run() on a timer.")
    stop = threading.Event()
    previous = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        yield stop
    finally:
        signal.signal(signal.SIGTERM, previous)


def _recorded_pass(options: RunOptions) -> RunResult:
    result, started = RunResult(), time.perf_counter()
    try:
        with session_for(options) as session:
            session.registry.require_champion()
            session.lock()
            _Pass(session, options, result).go()
    except FraudbatchError as error:
        result.errors.append(str(error))
        _tell(options, result, "The run failed. 'fraudbatch status' or its log says why.")
    result.seconds = round(time.perf_counter() - started, 3)
    if not (result.idle and options.get("watch")):
        logs.event(
            "pass done",
            batches=len(result.batches),
            feedback=len(result.feedback),
            alarms=len(result.alarms),
        )
        with suppress(
            OSError, FraudbatchError
        ):  # The cause, such as a full disk, is reported already.
            workspace = Workspace(options["workspace"])
            if workspace.exists:
                Runs(workspace).record(result)
    return result


def _tell(options: RunOptions, result: RunResult, *lines: str) -> bool:
    if "webhook" not in options:
        return True
    failure = webhook.post(
        options["webhook"], [f"fraudbatch ({Path(options['workspace']).absolute().name})", *lines]
    )
    if failure:
        result.alarms.append(failure)
    return not failure


class _Pass:
    """Every step finds its work from the workspace, so a killed pass is finished by the next."""

    def __init__(self, session: Session, options: RunOptions, result: RunResult) -> None:
        self._session, self._options, self._result = session, options, result
        self._runs = Runs(session.workspace)
        self._state = self._runs.state()

    def go(self) -> None:
        session, state, result = self._session, self._state, self._result
        self._take_files()
        result.reviews = write_reviews(session, state, self._options)
        self._check_batches()
        self._retrain_if_due()
        result.champion = session.registry.champion()
        workspace = session.workspace
        contents = digest(
            [b.number for b in workspace.batches()],
            [f.number for f in workspace.feedback()],
            result.champion,
            dict(self._options),
        )
        if contents != state.reported:
            self._report()
        message = digest(result.headlines, now().date(), contents)
        if (
            result.headlines
            and message != state.sent
            and _tell(self._options, result, *(f"• {line}" for line in result.headlines))
        ):
            state.sent = message
        state.reported = contents
        state.told = max((batch.number for batch in workspace.batches()), default=0)
        self._runs.save(state)

    def _take_files(self) -> None:
        session, options, result = self._session, self._options, self._result
        model = session.registry.require_champion()
        settings = digest(
            {k: v for k, v in options.items() if k not in ("workspace", "watch", "fail_on_alarm")},
            model.version,
        )
        arrivals = Arrivals(
            session.workspace.root, self._state, settings, options["settle_seconds"]
        )
        if options["inbox"] == "inbox":
            (session.workspace.root / "inbox").mkdir(exist_ok=True)
        files = arrivals.new(str(options["inbox"]))
        labels: list[tuple[Any, Any]] = [
            (source, {**options, **folder})
            for folder in options.get("feedback", DEFAULT_FEEDBACK)
            for source in arrivals.new(folder["folder"], optional="feedback" not in options)
        ]
        # Labels are stored first, so that tonight's history features see them.
        loaded = [load(session, source, how) for source, how in labels]
        if files:
            scoring = Scoring(
                session, model, cast(ScoreOptions, options), keep=True, once=True, nightly=True
            )
            scored = scoring.run(files)
            result.batches, result.notes = scored.batches, scored.notes
            self._state.last_arrival = now()
        result.feedback = [
            finish(session, file, how) for file, (_, how) in zip(loaded, labels, strict=True)
        ]
        outcomes: list[BatchResult | FileResult] = [*result.batches, *result.feedback]
        arrivals.done(
            [*files, *(source for source, _ in labels)], [(o.error, o.retry) for o in outcomes]
        )

        result.waiting = arrivals.waiting
        result.errors += [outcome.error for outcome in outcomes if outcome.error]
        if result.errors:
            result.headlines.append(f"{counted(len(result.errors), 'file')} could not be read.")
        result.alarm(
            f"{counted(len(arrivals.failing), 'file')} still cannot be read.",
            *(f"Still failing: {e}" for e in arrivals.failing),
        )
        result.alarm(
            "Some labels could not be used.",
            *(alarm for file in result.feedback for alarm in file.alarms),
        )
        result.notes += [note for file in result.feedback for note in file.notes]
        silent = now() - self._state.last_arrival
        if options["silence_hours"] and silent > timedelta(hours=options["silence_hours"]):
            text = f"No new transaction file has come for {silent / timedelta(hours=1):,.0f} hours."
            result.alarm(text, text)

    def _check_batches(self) -> None:
        nightly = [batch for batch in scored_batches(self._session) if batch.manifest.nightly]
        sizes = [batch.rows + batch.manifest.rejected for batch in nightly]
        for index, batch in enumerate(nightly):
            if batch.number <= self._state.told:
                continue
            name, stored = Path(batch.manifest.source).name, batch.manifest
            kind = "drift" if stored.drift_alarm else "rejected rows or stale history"
            self._result.alarm(
                f"Batch {batch.number} raised an alarm: {kind}.",
                *(f"{name}: {text}" for text in stored.alarms),
            )
            usual = sizes[max(0, index - USUAL_BATCHES) : index]
            if len(usual) >= MIN_USUAL_BATCHES:
                low, middle, high = np.quantile(usual, [0.1, 0.5, 0.9])
                if not low / 2 <= sizes[index] <= high * 2:
                    text = f"{counted(sizes[index], 'row')}, where about {middle:,.0f} is usual."
                    self._result.alarm(f"Batch {batch.number} has {text}", f"{name}: {text}")

    def _retrain_if_due(self) -> None:
        """Count days in transaction time, so that a replay retrains when the real nights did."""
        every, batches = self._options.get("retrain_every_days"), scored_batches(self._session)
        if not every or not batches:
            return
        starts = [batch.manifest.first or batch.manifest.stored_at for batch in batches]
        if max(starts).date() - (self._state.retrained or starts[0]).date() < timedelta(every):
            return
        try:
            self._result.retrain = challenge(self._session, self._options)
        except FraudbatchError as error:  # The champion goes on scoring.
            self._result.errors.append(f"Retraining failed: {error}")
            self._result.headlines.append("Retraining failed.")
            return
        self._state.retrained = max(starts)
        if self._result.retrain.decision == "promoted":
            self._result.headlines.append(f"{self._result.retrain.champion} is the new champion.")

    def _report(self) -> None:
        result, session = self._result, self._session
        own = [
            alarm
            for alarm in result.alarms
            if not any(alarm.endswith(a) for b in result.batches for a in b.alarms)
        ]
        since = recent_since(session, self._options["report_days"])
        report = write_report(
            session, summary_of(session, self._options, since, alarms=own + result.errors)
        )
        result.html = report.html
        result.alarm("Precision or recall is below what training promised.", *report.drops)
