"""Bring in a booster or a model folder from outside, if it fits the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
import polars as pl
from msgspec import structs

from fraudbatch import columns as c
from fraudbatch.commands.intake import Account, Opened
from fraudbatch.commands.session import Input, Session, digest, read_options, session_for
from fraudbatch.commands.training.learning import (
    policy_of,
    reference_of,
    reference_rows,
    store_model,
    thinned,
)
from fraudbatch.errors import FraudbatchError, UsageError
from fraudbatch.features.binding import Preview
from fraudbatch.features.encoding import Encoder
from fraudbatch.features.foreign import schema_for
from fraudbatch.features.roles import spelled
from fraudbatch.features.schema import Schema
from fraudbatch.files.locations import Source
from fraudbatch.files.table import open_table
from fraudbatch.metrics.labels import check_words, parse_labels
from fraudbatch.model.bundle import SPEC_FILE, Model, Origin, Probes, Spec
from fraudbatch.model.policy import Policy, ScoreTable
from fraudbatch.model.trees.booster import Imported, read_booster
from fraudbatch.model.trees.forest import Forest
from fraudbatch.model.trees.predictor import Predictor
from fraudbatch.options import ImportOptions, RoleOptions, ScoreOptions
from fraudbatch.settings import resolve
from fraudbatch.threads import map_in_threads

if TYPE_CHECKING:
    from fraudbatch.commands.models import ModelResult

CHECKED_ROWS = 20_000
_EXPECTED = "fraud_expected"
_NO_SAMPLE = (
    "This booster has no reference. Give it one with 'fraudbatch models import FILE "
    "--sample INPUT'."
)


@dataclass(frozen=True)
class Sample:
    """Rows drawn evenly from the input: the model's inputs, TIME, AMOUNT, and any extra columns."""

    rows: pl.DataFrame
    matrix: np.ndarray
    account: Account


def import_model(file: Input, **given: Unpack[ImportOptions]) -> "ModelResult":
    """Import an XGBoost booster. The first model of a workspace becomes the champion."""
    from fraudbatch.commands.models import ModelResult

    options = resolve(ImportOptions, given)
    if "sample" not in options:
        raise UsageError("Give --sample: ordinary transactions to check the booster against.")
    with session_for(options) as session:
        path, sources = Path(file), session.rereadable(options["sample"])
        imported = read_booster(path)
        schema, preview = _schema(session, imported, sources[0], options)
        expect = spelled(preview, options["expect"], "--expect") if "expect" in options else None
        sample = _sample(
            session, sources, schema, options, {c.LABEL: schema.roles.label, _EXPECTED: expect}
        )
        scores = Predictor(imported.booster).predict(sample.matrix)
        notes = list(imported.notes)
        if not expect or (gap := _mismatch(sample.rows[_EXPECTED], scores, expect)):
            _check_fit(imported.booster, schema, sample, options)
        if expect and gap:
            raise FraudbatchError(gap)
        if expect:
            notes.append(f"The scores match {expect!r} on {sample.rows[_EXPECTED].count():,} rows.")
        origin = Origin("imported", (path.name,), notes=tuple(imported.notes))
        model = store_model(
            session,
            _model(
                imported,
                schema,
                sample,
                scores,
                policy_of(options, Policy("threshold", 0.5)),
                origin,
            ),
        )
        session.registry.promote_if_first(model.version)
        return ModelResult.of(session, model, notes=notes, alarms=sample.account.alarms())


def copy_in(
    session: Session, path: Path, sources: Sequence[Source], options: ScoreOptions
) -> Model:
    """Check a model folder or bare booster against the input, and copy it into the workspace."""
    imported = None
    if path.name == SPEC_FILE and (path.parent / "booster.json").exists():
        path = path.parent
    if path.is_dir():
        given = Model.load(path)
        schema, booster = given.spec.schema, given.booster
    else:
        imported = read_booster(path)
        schema, booster = _schema(session, imported, sources[0], options)[0], imported.booster
    sample = _sample(
        session, sources, structs.replace(schema, history=None), options, {}, most=CHECKED_ROWS
    )
    if imported or given.spec.origin.how == "imported":  # Our own models bring their scaling along.
        _check_fit(booster, schema, sample, options)
    evidence = digest(booster, schema if imported else given.spec)
    if model := session.registry.made_from(evidence):
        return model
    if imported:
        origin = Origin("imported", (path.name,), evidence=evidence, notes=tuple(imported.notes))
        scores = Predictor(booster).predict(sample.matrix)
        model = _model(imported, schema, sample, scores, Policy("threshold", 0.5), origin)
        return store_model(
            session, replace(model, spec=structs.replace(model.spec, no_drift=_NO_SAMPLE))
        )
    old = given.spec.origin
    origin = Origin("copied", (path.name,), span=old.span, evidence=evidence, notes=old.notes)
    return store_model(session, Model(structs.replace(given.spec, origin=origin), booster))


def _schema(
    session: Session, imported: Imported, source: Source, options: Mapping[str, Any]
) -> tuple[Schema, Preview]:
    reading = read_options(options)
    table = open_table(source, reading, imported.names or ())
    preview = Preview.of(table, options.get("derive", {}), reading)
    schema = schema_for(
        imported.names,
        imported.categorical,
        imported.categories,
        preview,
        cast(RoleOptions, options),
    )
    schema = structs.replace(schema, missing=options.get("missing"))
    return schema.with_identity(session.registry.identity(), table.columns), preview


def _sample(
    session: Session,
    sources: Sequence[Source],
    schema: Schema,
    options: Mapping[str, Any],
    extra: Mapping[str, str | None],
    most: int = 0,
) -> Sample:
    """Sample the whole input evenly or, with ``most``, take about that many leading rows."""
    encoder, frames, folder = Encoder(schema), [], session.stage()
    account = Account(sources[0].name, lambda: folder)
    kinds: Any = {c.LABEL: "text", _EXPECTED: "number"}
    for source in sources:
        opened = Opened.of(
            source, schema, options, [(column, kinds[name]) for name, column in extra.items()]
        )
        rows = (
            opened.table.rows_estimate * sum(other.size for other in sources) / max(source.size, 1)
        )
        share = 1 if most else reference_rows(schema) / max(rows, 1)
        for chunk in (map if most else map_in_threads)(
            opened.reader.read, opened.table.pieces(opened.reader)
        ):
            account.add(len(chunk.values), chunk.rejected)
            values = thinned(chunk.values, share)
            inputs = opened.preparer.inputs(values)
            more = [
                opened.extra[column](values).alias(name) for name, column in extra.items() if column
            ]
            frame = encoder.frame(inputs, encoder.matrix(inputs, len(values)))
            frames.append(frame.hstack([*opened.preparer.facts(values), *more]))
            if most and account.good >= most:
                break
        if most and account.good >= most:
            break
    account.close()
    sampled = pl.concat(frames, how="vertical_relaxed")
    return Sample(sampled, encoder.stored_matrix(sampled), account)


def _check_fit(booster: bytes, schema: Schema, sample: Sample, options: Mapping[str, Any]) -> None:
    misfits = [] if options.get("force") else Forest.parse(booster).misfits(sample.matrix)
    if not misfits:
        return
    name, values = schema.features[misfits[0]].column, sample.matrix[misfits[0]].astype(np.float64)
    sql = name if name.isidentifier() else f'\\"{name}\\"'
    raise FraudbatchError(
        f"The booster's splits on {', '.join(schema.names[index] for index in misfits)} do not fit "
        f"the values in {sample.account.name}, so it was probably trained on scaled "
        "columns, and its "
        "scores would be wrong. Redo the scaling in 'fraudbatch models import' with the "
        "numbers from "
        f'training, as in --derive "{name}=({sql} - MEAN) / SD" (here the mean is '
        f"{np.nanmean(values):.6g} and the SD {np.nanstd(values):.6g}). If it is right as it "
        "is, pass --force. Other columns may be scaled too, which --expect would show."
    )


def _mismatch(expected: pl.Series, scores: np.ndarray, column: str) -> str | None:
    """Compare with the team's own probabilities, allowing for their rounding."""
    theirs = expected.cast(pl.Float64).to_numpy()
    known = ~np.isnan(theirs)
    if not known.any():
        return f"--expect names {column!r}, which is empty."
    theirs, ours = theirs[known], scores[known]
    places = next((n for n in range(2, 5) if np.allclose(theirs, theirs.round(n), 0, 1e-7)), 5)
    gaps = np.abs(theirs - ours)
    wrong = int((gaps > 0.5 * 10.0**-places + 5e-6).sum())
    if not wrong:
        return None
    worst = gaps.argmax()
    return (
        f"The scores differ from {column!r} on {wrong:,} of {len(gaps):,} rows, by up to "
        f"{gaps[worst]:.3g} ({ours[worst]:.6g} here, {theirs[worst]:.6g} there). Check "
        "the order of "
        "--feature, any scaling (--derive), the value that meant missing (--missing), and whether "
        "your scores used the rounds after the best one."
    )


def _model(
    imported: Imported,
    schema: Schema,
    sample: Sample,
    scores: np.ndarray,
    policy: Policy,
    origin: Origin,
) -> Model:
    rows, labels = sample.rows, None
    if rows.is_empty():
        raise FraudbatchError(f"{sample.account.name} has no rows to check the booster against.")
    if c.LABEL in rows.columns:
        check_words(
            rows[c.LABEL].drop_nulls().unique(), str(schema.roles.label), sample.account.name
        )
        parsed = parse_labels(rows[c.LABEL])
        labels = (
            parsed.to_numpy()
            if not parsed.has_nulls() and parsed.any() and not parsed.all()
            else None
        )
    table = ScoreTable.build(scores, labels, None, rows[c.AMOUNT].to_numpy())
    scored = rows.select(
        c.TIME, pl.Series(c.PROBABILITY, scores), pl.lit(1, pl.Float32).alias(c.WEIGHT)
    )
    reference = reference_of(schema, imported.booster, rows, scored, sample.account.good)
    spec = Spec(
        schema,
        policy,
        table.threshold(policy),
        table,
        reference,
        origin,
        Probes.of(imported.booster),
    )
    return Model(spec, imported.booster)
