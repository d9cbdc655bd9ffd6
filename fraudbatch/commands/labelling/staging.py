"""Read a file of labels into staged feedback, for ``feedback`` and ``train --labels`` alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, time
from typing import Any

import polars as pl
from msgspec import structs

from fraudbatch import columns as c
from fraudbatch.clock import EPOCH, parse_time, show_day
from fraudbatch.commands.intake import Account, span
from fraudbatch.commands.labelling import finding
from fraudbatch.commands.session import Session, digest, read_options
from fraudbatch.errors import UsageError
from fraudbatch.features import derive
from fraudbatch.features.binding import Binder, Preview, applicable
from fraudbatch.features.preparing import Preparer
from fraudbatch.features.schema import Roles, Schema
from fraudbatch.files.chunks import naming
from fraudbatch.files.locations import Source
from fraudbatch.files.masking import mask
from fraudbatch.files.table import open_table
from fraudbatch.metrics.labels import LABELLED_AT, Span, check_words, parse_labels
from fraudbatch.options import LabelFile
from fraudbatch.phrases import counted
from fraudbatch.settings import declared
from fraudbatch.threads import map_in_threads
from fraudbatch.workspace.records import LABELS, Batch, Feedback, FeedbackManifest, scan, write_part
from fraudbatch.workspace.store import now

_WHERE = "fraud_where"
_MAX_WORDS = 100


class LabelStager:
    """Writes one file's labels to a staged folder, chunk by chunk.

    Args:
        column: The label column's name, or None for a chargeback list.
    """

    def __init__(self, session: Session, name: str, column: str | None) -> None:
        self._session, self._name, self._column = session, name, column
        self.folder = session.stage()
        self._words: set[str] = set()
        self._parts: list[int] = []
        self._undecided = 0
        self._timed = True
        self._times: list[datetime | None] = []
        self._dates: list[datetime | None] = []

    def add(
        self,
        ids: pl.Series,
        times: pl.Series | None,
        words: pl.Series | None,
        dates: pl.Series | None,
    ) -> pl.DataFrame:
        """Store a chunk's decided labels, and give all its rows in their stored form."""
        unknown = pl.Series(dtype=pl.Datetime("us")).clear(len(ids))
        if words is not None:
            self._words.update(words.drop_nulls().unique().head(_MAX_WORDS))
        frame = pl.DataFrame(
            {
                c.ID: ids,
                c.TIME: unknown if times is None else times,
                c.LABEL: pl.repeat(True, len(ids), eager=True)
                if words is None
                else parse_labels(words),
                LABELLED_AT: unknown if dates is None else dates,
            }
        )
        decided = frame.drop_nulls(c.LABEL)
        write_part(self.folder, LABELS, len(self._parts), decided)
        self._parts.append(len(decided))
        self._undecided += len(frame) - len(decided)
        self._timed &= not decided[c.TIME].has_nulls()
        self._times += span(decided[c.TIME])
        self._dates += span(decided[LABELLED_AT])
        return frame

    def finish(
        self, content: str, reading: str, seen_until: datetime | None, rejected: int = 0
    ) -> Feedback:
        """Check the words, and describe the file.

        Args:
            seen_until: The latest time among transactions that the workspace does not hold yet.
        """
        if self._column:
            check_words(self._words, self._column, self._name)
        times = [when for when in self._times if when and self._timed]
        latest = max(filter(None, self._dates), default=None)
        seen = [EPOCH, latest, seen_until, self._session.workspace.latest_time(), *self._times]
        manifest = FeedbackManifest(
            self._name,
            content,
            reading,
            now(),
            self._parts,
            self._undecided,
            rejected,
            self._column is None,
            min(times, default=None),
            max(times, default=None),
            latest,
            max(filter(None, seen)),
        )
        return Feedback(0, self.folder, manifest)


def reading_of(options: Mapping[str, Any]) -> str:
    """Digest the options that decide what a file's labels are."""
    return digest(
        {name: options[name] for name in (*declared(LabelFile), "derive") if options.get(name)}
    )


def stage_labels(
    session: Session,
    source: Source,
    schema: Schema | None,
    options: Mapping[str, Any],
    batches: Sequence[Batch],
) -> tuple[Feedback, bool]:
    """Read a file of labels.

    Returns:
        The staged feedback, and whether the file holds whole transactions that could be scored.
    """
    reading, roles = read_options(options), schema.roles if schema else Roles()
    hints = [c.ID, c.VERDICT, options.get("id", roles.id), options.get("label", roles.label)]
    table = open_table(source, reading, [name for name in hints if name])
    with naming(source):
        saved = schema.derives if schema else ()
        preview = Preview.of(table, applicable(table, options.get("derive", {}), saved), reading)
        whole = bool(
            schema
            and "id" not in options
            and not table.find(c.ID)
            and all(map(preview.find, schema.file_columns()))
        )
        preparer = Preparer(schema, reading, preview.derives) if schema and whole else None
        derives = [*preview.derives, *(saved if whole else ())]
        if whole:  # The model may have made its label column too.
            made = applicable(table, {d.name: d.sql for d in derives}, ())
            preview = Preview.of(table, made, reading)
        id_ = None if whole else finding.id_column(preview, roles, options, batches)
        label = finding.label_column(preview, roles, options)
        date = finding.date_column(preview, roles, options, whole=whole)
        if where := options.get("where"):
            derives.append(derive.define(_WHERE, where, preview.sample, preview.kinds, reading)[0])
    binder = Binder(derives, reading, preparer.binder.needs if preparer else {})
    read_id = binder.column(id_, "id") if id_ else None
    read_label = binder.column(label, "text") if label else None
    read_date = binder.column(date, "time") if date else None
    read_where = binder.column(_WHERE, "flag") if where else None
    prefixed = bool(id_) and finding.is_prefixed(id_ or "", batches)
    reader = table.reader(binder.needs)

    as_of = parse_time(options["as_of"], end_of_day=True) if "as_of" in options else None
    stager = LabelStager(session, source.name, label)
    account, without_id = Account(source.name, lambda: stager.folder), 0
    for chunk in map_in_threads(reader.read, table.pieces(reader)):
        values = chunk.values
        account.add(len(values), chunk.rejected, span(read_date(values)) if read_date else ())
        if read_where:
            values = values.filter(read_where(values))
        if read_id:
            named = read_id(values).is_not_null()
            without_id += len(values) - int(named.sum())
            values = values.filter(named)
            ids = finding.as_fraud_ids(read_id(values), prefixed=prefixed)
        elif preparer:
            ids = preparer.ids(values)
        dates = read_date(values) if read_date else None
        if as_of:
            dates = (
                pl.repeat(as_of, len(values), eager=True)
                if dates is None
                else dates.fill_null(as_of)
            )
        stager.add(
            ids,
            preparer.facts(values)[0] if preparer else None,
            read_label(values) if read_label else None,
            dates,
        )
    account.close()
    seen_until = max(filter(None, (batch.manifest.last for batch in batches)), default=None)
    feedback = stager.finish(
        source.digest(), reading_of(options), seen_until, account.rejected + without_id
    )
    # If --where let nothing through it may be mistyped, so the file proves no row genuine.
    if label is None and (feedback.labels or not account.good):
        covers = _covered(account, options, as_of)
        feedback = Feedback(
            0,
            feedback.folder,
            structs.replace(
                feedback.manifest,
                covers=covers and structs.replace(covers, chargebacks=feedback.labels),
            ),
        )
    return feedback, whole and label is not None


def _covered(account: Account, options: Mapping[str, Any], as_of: datetime | None) -> Span | None:
    """Give the whole days on which a list's chargebacks were reported."""
    last = as_of or (account.last and datetime.combine(account.last, time.max))
    first = (
        parse_time(options["since"])
        if "since" in options
        else account.first and datetime.combine(account.first, time.min)
    )
    if "since" in options and not last:
        raise UsageError(f"{account.name} has no dates, so --since needs --as-of too.")
    if first and last and first > last:
        raise UsageError(
            f"The list would start on {show_day(first)} and end on {show_day(last)}. Check "
            "--since and --as-of."
        )
    return Span(first, last, 0) if first and last else None


def feedback_alarms(
    feedback: Feedback, counts: Counter[str], batches: Sequence[Batch]
) -> list[str]:
    """Say what was lost from a file, or why nothing in it matched."""
    name, alarms = feedback.manifest.source, []
    if rejected := feedback.manifest.rejected:
        alarms.append(
            f"{name}: {counted(rejected, 'row')} could not be read or had no id, and gave no label."
        )
    if counts["ambiguous"]:
        alarms.append(
            f"{name}: {counted(counts['ambiguous'], 'label')} name an id that several transactions "
            "share, and count for none. Send those labels with their whole transactions."
        )
    if feedback.labels and not counts["matched"] + counts["ambiguous"]:
        theirs, ours = (
            ", ".join(mask(ids.select(c.ID).head(3).collect().to_series()))
            for ids in (scan(feedback.paths()), finding.stored_ids(batches))
        )
        why = (
            f"Its ids read as {theirs}, and stored ids look like {ours}. Check --id, "
            "leading zeros, "
            "and that the transactions were scored without --no-keep"
            if ours
            else "No transactions are stored yet"
        )
        alarms.append(
            f"{name}: none of its {counted(feedback.labels, 'label')} matches a transaction. {why}."
        )
    return alarms
