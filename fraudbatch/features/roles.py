"""Decide what each column of a file is, from the user's flags, its name and its values."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import polars as pl

from fraudbatch import columns
from fraudbatch.errors import FraudbatchError, UsageError
from fraudbatch.features import names
from fraudbatch.features.binding import Preview
from fraudbatch.features.derive import is_whole
from fraudbatch.features.schema import Feature, Roles
from fraudbatch.files.masking import holds_cards
from fraudbatch.metrics.labels import looks_like_labels, parse_labels
from fraudbatch.options import RoleOptions

MAX_ENTITIES = 3  # Found without being asked for. Each adds a set of history features.
_UNIX_TIMES = ((6e8, 4e9), (6e11, 4e12))  # Seconds and milliseconds, from 1989 to 2096.


class ColumnUse(msgspec.Struct, frozen=True):
    """What became of one column: its role, how the model takes it, and why it does not."""

    column: str
    role: str | None = None
    input: str | None = None
    why: str | None = None


@dataclass(frozen=True)
class Choice:
    roles: Roles
    features: tuple[Feature, ...]
    uses: list[ColumnUse]


def spelled(preview: Preview, name: str, flag: str) -> str:
    """Give the file's own spelling of a column that a flag names."""
    if found := preview.find(name):
        return found
    close = difflib.get_close_matches(name, preview.kinds, n=1, cutoff=0.3)
    hint = (
        f"Did you mean {close[0]!r}?"
        if close
        else f"It has: {', '.join(list(preview.kinds)[:30])}."
    )
    raise FraudbatchError(f"{flag} names {name!r}, and the file has no such column. {hint}")


def listed(preview: Preview, given: Sequence[str], flag: str) -> list[str]:
    """Spell a flag's columns, which may be separated by commas."""
    parts = (part for item in given for part in ([item] if preview.find(item) else item.split(",")))
    return [spelled(preview, part.strip(), flag) for part in parts]


def find_roles(preview: Preview, options: RoleOptions, inputs: Sequence[str]) -> Roles:
    """Give each role to the column that the user named, or else to the likeliest one.

    Args:
        inputs: Columns that must be model inputs, and so cannot be the label, the id or a key.
    """
    ignored = listed(preview, options.get("ignore", []), "--ignore")
    given = {
        role: spelled(preview, str(name), "--" + role.replace("_", "-"))
        for role in ("label", "label_time", "id", "time", "amount", "card")
        if (name := options.get(role))
    }
    entities = listed(preview, options.get("entity", []), "--entity")
    hidden = [*entities, *(given.get(role) for role in ("label", "label_time", "id", "card"))]
    for name in inputs:
        if name in hidden or name in ignored:
            raise UsageError(
                f"{name!r} cannot be a model input and also a label, id, key or ignored."
            )
        if holds_cards(preview.sample[name]):
            raise FraudbatchError(
                f"{name!r} holds card numbers, which never enter a model. Use --card."
            )
    taken = {*ignored, *entities, *given.values(), *columns.RESERVED}

    def candidates(
        test: Callable[[str], bool], patterns: Sequence[str], *, shared: bool = False
    ) -> list[str]:
        free = [n for n in preview.kinds if n not in taken and (shared or n not in inputs)]
        return names.best((n for n in free if names.fits(n, *patterns) and test(n)), patterns)

    def pick(role: str, found: Sequence[str]) -> str | None:
        name = given.get(role) or (found[0] if found else None)
        taken.add(name or "")
        return name

    def kind_is(*kinds: str) -> Callable[[str], bool]:
        return lambda name: preview.kinds[name] in kinds

    def is_key(name: str) -> bool:
        return preview.kinds[name] == "text" or (
            preview.kinds[name] == "number" and is_whole(preview.values(name))
        )

    labels = candidates(lambda name: looks_like_labels(preview.values(name, "text")), names.LABEL)
    if len(labels) > 1 and "label" not in given:
        raise FraudbatchError(
            f"Any of {', '.join(labels)} could be the label. Choose one with --label."
        )
    # A column with a sure name and odd words is still the label: reading it will name the words.
    label = pick("label", labels or candidates(kind_is("text", "flag"), names.LABEL[:1]))
    label_time = pick("label_time", candidates(kind_is("time", "number"), names.LABEL_TIME))
    cards = candidates(lambda name: holds_cards(preview.sample[name]), [".*"])
    id_ = pick(
        "id",
        candidates(
            lambda n: n not in cards and is_key(n) and _distinct(preview, n) > 0.9, names.ID
        ),
    )
    if id_ and holds_cards(preview.sample[id_]):
        raise FraudbatchError(f"{id_!r} holds card numbers, so it cannot be the id. Use --card.")
    times = candidates(kind_is("time"), names.TIME, shared=True)
    times = times or candidates(kind_is("number"), names.TIME, shared=True)
    others = candidates(
        lambda n: (
            preview.kinds[n] == "time" and not names.fits(n, names.PERSONAL, *names.REPORT_TIME)
        ),
        [".*"],
    )
    # With no telling name, only a sole time column that every row fills is the transaction's.
    sole = others if len(others) == 1 and not preview.values(others[0], "text").has_nulls() else []
    time = pick("time", times or sole)
    amount = pick("amount", candidates(kind_is("number"), names.AMOUNT, shared=True))
    by_name = candidates(lambda n: is_key(n) and not _is_category(preview, n), names.CARD)
    card = pick("card", names.best(cards, names.CARD) or cards or by_name)
    if not entities:
        # With no time there is no history, and a merchant's name is more use as a category.
        for pattern in (p for p in names.ENTITY if time or p != names.MERCHANT_NAME):
            entities += candidates(lambda n: is_key(n) and not _is_category(preview, n), [pattern])
        entities = entities[:MAX_ENTITIES]
    return Roles(label, label_time, id_, time, amount, card, tuple(entities))


def choose(preview: Preview, options: RoleOptions) -> Choice:
    """Find the roles, and the columns that a new model should learn from."""
    forced = listed(preview, options.get("feature", []), "--feature")
    ignored = listed(preview, options.get("ignore", []), "--ignore")
    roles = find_roles(preview, options, forced)
    played = roles.by_column()
    features, uses = [], []
    for name in preview.sample.columns:
        role = played.get(name)
        if name in ignored:
            why = "--ignore"
        elif name in forced or role == "amount":
            why = None
        else:
            why = "" if role else _why_not(preview, name, roles)
        if why is not None:
            uses.append(ColumnUse(name, role or "ignored", why=why or None))
            continue
        kind = preview.kinds[name]
        if kind == "time":
            raise FraudbatchError(
                f"{name!r} is a time, and raw times are never model inputs. Make a number of it, "
                f'such as --derive "year=EXTRACT(year FROM {name})".'
            )
        if kind == "number" and names.fits(name, names.CODE) and is_whole(preview.values(name)):
            kind = "text"
        features.append(Feature(name, name, kind))
        uses.append(ColumnUse(name, role, {"text": "category", "flag": "boolean"}.get(kind, kind)))
    return Choice(roles, tuple(features), uses)


def _why_not(preview: Preview, name: str, roles: Roles) -> str | None:
    """Say why a column with no role is no model input either, or give None if it is one."""
    if name not in preview.kinds:
        return "nested or binary"
    kind = preview.kinds[name]
    if name in columns.RESERVED:
        return "written by fraudbatch"
    if holds_cards(preview.sample[name]):
        return "card numbers"
    if kind != "flag" and names.fits(name, names.PERSONAL):
        return "personal"
    if kind == "time":
        _refuse_leaking_date(preview, name, roles)
        return "raw time"
    if names.fits(name, names.COUNTER):
        return "row counter"
    if names.fits(name, names.CLOCK):
        return "raw time"
    if kind != "flag" and names.fits(name, names.ANY_ID, names.TRANSACTION_ID):
        return "id"
    values = preview.values(name).drop_nulls()
    if kind == "text" and len(values) >= 100 and _distinct(preview, name) > 0.7:
        return "id or free text"
    if kind == "number" and len(values) >= 20:
        values = values.cast(pl.Float64)
        if (values.diff().drop_nulls() == 1).all():
            return "row counter"
        dated = names.fits(name, names.DATED) or (values.is_sorted() and values.n_unique() > 10)
        if dated and any(values.is_between(*span).all() for span in _UNIX_TIMES):
            return "raw time"
    return None


def _refuse_leaking_date(preview: Preview, name: str, roles: Roles) -> None:
    if not roles.label or not looks_like_labels(words := preview.values(roles.label, "text")):
        return
    frauds = parse_labels(words).fill_null(False)
    filled = preview.values(name, "text").is_not_null()
    both = len(frauds.filter(frauds & filled))
    if (
        both >= 5
        and both >= 0.5 * int(frauds.sum())
        and both >= 0.9 * int(filled.sum())
        and not filled.all()
    ):
        raise FraudbatchError(
            f"{name!r} gives the label away: it is filled in only for frauds. If it says when the "
            f"fraud became known, pass --label-time {name}; otherwise --ignore {name}. --feature "
            "keeps a column that is truly known when the transaction is made."
        )


def _distinct(preview: Preview, name: str) -> float:
    values = preview.values(name, "text").drop_nulls()
    return values.n_unique() / len(values) if len(values) else 0


def _is_category(preview: Preview, name: str) -> bool:
    """Tell a column such as ``card``, holding "visa" or "amex", from a key."""
    values = preview.values(name, "text").drop_nulls()
    few = values.n_unique() <= 12 and len(values) >= 100
    return few and not names.fits(name, names.ANY_ID) and not holds_cards(values)
