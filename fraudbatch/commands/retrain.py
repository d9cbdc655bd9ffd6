"""The ``retrain`` command: fit a challenger on settled rows, and promote it only on evidence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack, cast

import msgspec
import numpy as np
import polars as pl

from fraudbatch import columns as c
from fraudbatch.commands.session import Session, digest, session_for
from fraudbatch.commands.training.data import settled
from fraudbatch.commands.training.learning import Lessons, Trained, learn, store_model
from fraudbatch.features.encoding import Encoder
from fraudbatch.model.bundle import CARD_PAGE, Model, Origin
from fraudbatch.model.gate import MIN_FRAUDS, Gate, judge
from fraudbatch.options import Fitting, RetrainOptions
from fraudbatch.phrases import counted, messages, shown
from fraudbatch.settings import resolve
from fraudbatch.workspace.ledger import Ledger
from fraudbatch.workspace.matching import learned_rows, repeated
from fraudbatch.workspace.records import Batch

# Enough to show a gain of five points. Any more new frauds are better spent on learning.
GATE_FRAUDS = 400
_ORDER = "fraud_order"


class RetrainResult(msgspec.Struct, kw_only=True):
    """What the gate decided.

    Attributes:
        champion: The champion now.
        daily_alerts: What each model would flag in a day, at its own threshold.
    """

    decision: Literal["promoted", "kept", "not_enough_labels"]
    champion: str
    challenger: str | None = None
    why: str
    gate: Gate | None = None
    daily_alerts: dict[str, float] = {}
    card: str | None = None
    notes: list[str] = []

    def lines(self) -> list[str]:
        head = {
            "promoted": f"Promoted {self.challenger}.",
            "kept": f"Kept {self.champion}. The challenger is {self.challenger}.",
            "not_enough_labels": f"Kept {self.champion}: not enough labels.",
        }[self.decision]
        lines = [head, self.why]
        if self.daily_alerts:
            lines.append(
                "Expected alerts a day: "
                + ", ".join(f"{n:,.0f} with {v}" for v, n in self.daily_alerts.items())
                + "."
            )
        return (
            lines
            + messages([], self.notes)
            + ([f"Model card: {shown(self.card)}"] if self.card else [])
        )


def retrain(**given: Unpack[RetrainOptions]) -> RetrainResult:
    """Train a challenger on the training data and settled feedback, and promote it if it wins."""
    options = resolve(RetrainOptions, given)
    with session_for(options) as session:
        session.registry.require_champion()
        session.lock()
        return challenge(session, options)


def challenge(session: Session, options: Mapping[str, Any]) -> RetrainResult:
    """Run the gate. The caller holds the lock."""
    workspace, registry = session.workspace, session.registry
    champion, notes = registry.require_champion(), list[str]()
    batches = _usable(session, champion, notes)
    lessons = _lessons(session, batches, champion, options)
    new = lessons.where(~pl.col(c.IN_SAMPLE))
    frauds = pl.concat(
        [pl.Series(_ORDER, dtype=pl.Int64), *(f.filter(c.LABEL)[_ORDER] for f in new.frames([]))]
    ).sort()

    def too_few(why: str) -> RetrainResult:
        return RetrainResult(
            decision="not_enough_labels", champion=champion.version, why=why, notes=notes
        )

    if len(frauds) < MIN_FRAUDS:
        return too_few(
            f"The settled rows that {champion.version} has not learned from hold "
            f"{counted(len(frauds), 'fraud')}, "
            f"and a fair test needs {MIN_FRAUDS}. Rows settle when chargeback lists cover the "
            f"{options['maturity_days']:g} days after them, or when every row of their day has a "
            "label. Verdicts on flagged rows alone are a biased sample."
        )
    cut = frauds[-min(max(len(frauds) // 2, MIN_FRAUDS), GATE_FRAUDS)]
    earlier, latest = lessons.where(pl.col(_ORDER) < cut), new.where(pl.col(_ORDER) >= cut)
    from fraudbatch.model.fitting import MIN_CLASS_ROWS  # Only now is XGBoost worth importing.

    if min(earlier.frauds, earlier.rows - earlier.frauds) < MIN_CLASS_ROWS:
        return too_few(
            f"After the latest frauds are set aside for the test, only {earlier.frauds:,} are "
            "left to learn from."
        )

    stored = [batch.number for batch in batches], [file.number for file in workspace.feedback()]
    evidence = digest(
        champion.version,
        stored,
        [options.get(name) for name in ("seed", "xgboost", "maturity_days")],
    )
    challenger = registry.made_from(evidence)
    if not challenger:
        spec = champion.spec

        def fit(rows: Lessons) -> Trained:
            names = (f"{counted(len(rows.by_batch), 'stored batch', 'stored batches')}",)
            origin = Origin(
                "retrained",
                names,
                rows.learned(),
                rows.span,
                spec.origin.fit_from,
                champion.version,
                evidence,
            )
            return learn(
                rows, spec.schema, spec.policy, origin, cast(Fitting, options), spec.schema.names
            )

        trained = fit(earlier)
        judged = _gate(latest, champion, trained.model, options["seed"])
        if judged.decision == "not_enough_labels":
            return too_few(judged.why)
        trained = fit(lessons) if judged.decision == "promoted" else trained
        challenger = store_model(session, trained.model.with_origin(gate=judged), trained.card)
    gate = challenger.spec.origin.gate
    assert gate

    promoted = False
    if gate.decision == "promoted":
        with registry.lock:
            # A person who has changed the champion, or undone this one, has the last word.
            tried = any(change.version == challenger.version for change in registry.changes())
            promoted = (
                registry.champion() == champion.version
                and not tried
                and not options.get("no_promote")
            )
            if promoted:
                registry.promote(challenger.version, gate.why)
        if not promoted:
            notes.append(
                f"The challenger won. To use it: fraudbatch models promote {challenger.version}"
            )
    span = latest.span
    days = max((span[1] - span[0]).total_seconds() / 86_400, 1) if span else len(latest.by_batch)
    flagged = {
        champion.version: _flags(latest, champion),
        challenger.version: challenger.spec.scores.flag_rate(challenger.spec.threshold)
        * latest.rows,
    }
    return RetrainResult(
        decision="promoted" if promoted else "kept",
        champion=registry.champion() or champion.version,
        challenger=challenger.version,
        why=gate.why,
        gate=gate,
        daily_alerts={version: round(count / days, 1) for version, count in flagged.items()},
        card=str(challenger.folder / CARD_PAGE),
        notes=notes,
    )


def _usable(session: Session, champion: Model, notes: list[str]) -> list[Batch]:
    """List the batches that hold the champion's inputs, made in the same way."""
    needed, batches = champion.spec.schema.definitions().items(), session.workspace.batches()
    usable = [
        batch for batch in batches if not batch.pruned and needed <= batch.manifest.inputs.items()
    ]
    if left_out := len(batches) - len(usable):
        notes.append(
            f"Left out {counted(left_out, 'batch', 'batches')} that were pruned, or stored "
            "for a model with other inputs."
        )
    return usable


def _lessons(
    session: Session, batches: Sequence[Batch], champion: Model, options: Mapping[str, Any]
) -> Lessons:
    """Give the settled rows, each transaction once, with IN_SAMPLE and an order in time."""
    workspace, origin = session.workspace, champion.spec.origin
    numbers = {batch.number for batch in batches}
    others = [batch for batch in workspace.batches() if batch.number not in numbers]
    ledger = Ledger.match(batches, workspace.feedback(), session.scratch, others=others)
    order = pl.col(c.BATCH).cast(pl.Int64) * 2**32 + pl.col(c.ROW)
    if champion.spec.schema.roles.time:
        order = pl.col(c.TIME).to_physical().fill_null(np.iinfo(np.int64).min)

    def frames(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for batch in batches:
            first_time, in_sample = ~repeated(batch, numbers), learned_rows(batch, origin)
            for frame in ledger.frames(batch, columns, options["maturity_days"]):
                frame = frame.with_columns(in_sample.alias(c.IN_SAMPLE), order.alias(_ORDER))
                frame = (
                    frame.filter(first_time[frame[c.ROW].to_numpy()])
                    if batch.manifest.repeats
                    else frame
                )
                yield settled(frame, origin.fit_from, training=batch.manifest.model is None)

    return Lessons(
        frames, min(filter(None, (batch.manifest.first for batch in batches)), default=None)
    )


def _scores(rows: Lessons, model: Model) -> np.ndarray:
    predictor, encoder = model.predictor(), Encoder(model.spec.schema)
    return np.concatenate(
        [
            predictor.predict(encoder.stored_matrix(frame))
            for frame in rows.frames(encoder.names)
            if len(frame)
        ]
    )


def _flags(rows: Lessons, model: Model) -> int:
    return int((_scores(rows, model) >= np.float32(model.spec.threshold)).sum())


def _gate(rows: Lessons, champion: Model, challenger: Model, seed: int) -> Gate:
    labels = pl.concat(frame[c.LABEL] for frame in rows.frames([])).to_numpy()
    old = _scores(rows, champion)
    alerts = int((old >= np.float32(champion.spec.threshold)).sum())
    return judge(labels, old, _scores(rows, challenger), alerts=alerts, seed=seed)
