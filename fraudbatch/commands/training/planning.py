"""What training will do with each column of its input."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from fraudbatch import logs
from fraudbatch.commands.session import Session, read_options
from fraudbatch.errors import FraudbatchError, UsageError
from fraudbatch.features.binding import Preview
from fraudbatch.features.roles import ColumnUse, choose, listed
from fraudbatch.features.schema import Schema
from fraudbatch.files.locations import Source
from fraudbatch.files.table import open_table
from fraudbatch.options import CompareOptions


@dataclass(frozen=True)
class Plan:
    """What training will do with each column.

    Attributes:
        forced: Inputs that the user asked for.
    """

    schema: Schema
    uses: list[ColumnUse]
    forced: list[str]
    notes: list[str]

    def unchecked(self, schema: Schema) -> list[str]:
        """Name the inputs that the leak check lets pass: those asked for, and our own."""
        return [f.name for f in schema.features if f.column in self.forced] + schema.history_names


def plan(session: Session, sources: Sequence[Source], options: CompareOptions) -> Plan:
    """Choose roles and inputs from the leading rows of the first file that has any."""
    if "labels" not in options and (
        stray := {"all_fraud", "where", "since", "as_of"} & {k for k, v in options.items() if v}
    ):
        raise UsageError(
            f"--{min(stray).replace('_', '-')} describes a file of labels. Name that file "
            "with --labels."
        )
    reading = read_options(options)
    tables = (open_table(source, reading) for source in sources)
    table = next((table for table in tables if len(table.sample())), None)
    if table is None:
        raise FraudbatchError(f"{sources[0].name} has no rows to learn from.")
    preview = Preview.of(table, options.get("derive", {}), reading)
    own = options.copy()
    if "labels" in options:  # Then these two name columns of that file.
        own.pop("label", None)
        own.pop("label_time", None)
    choice = choose(preview, own)
    roles = choice.roles
    if "label_delay" in options and "label_time" not in options:
        roles = structs.replace(roles, label_time=None)  # What the user says outranks a guess.
    if not roles.label and "labels" not in options:
        raise FraudbatchError(
            f"{table.source.name} has no column that is clearly the label. Name it with --label, "
            "or give a file of labels with --labels."
        )
    if "fit_from" in options and not roles.time:
        raise UsageError("--fit-from needs a time column. Name it with --time.")
    schema = Schema(roles, choice.features, preview.derives).with_identity(
        session.registry.identity(), table.columns
    )
    notes = [] if roles.time else [_no_time(preview)]
    logs.event(
        "roles chosen", **{role: name for role, name in structs.asdict(roles).items() if name}
    )
    return Plan(
        schema, choice.uses, listed(preview, options.get("feature", []), "--feature"), notes
    )


def _no_time(preview: Preview) -> str:
    note = "No time column was found, so history features and maturity are off."
    parts = [preview.find(part) for part in ("year", "month", "day")]
    if not all(parts):
        return f"{note} Name one with --time."
    sql = " || '-' || ".join(map(str, parts)) + (
        f" || ' ' || {clock}" if (clock := preview.find("time")) else ""
    )
    return f'{note} Make one with --derive "timestamp={sql}".'
