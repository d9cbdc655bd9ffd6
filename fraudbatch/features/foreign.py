"""The schema of a booster that was trained elsewhere."""

from collections.abc import Sequence

import polars as pl
from msgspec import structs

from fraudbatch.errors import FraudbatchError
from fraudbatch.features import names as named
from fraudbatch.features.binding import Preview
from fraudbatch.features.encoding import plain_text
from fraudbatch.features.roles import find_roles, listed
from fraudbatch.features.schema import Feature, Schema
from fraudbatch.files.kinds import fold
from fraudbatch.options import RoleOptions


def schema_for(
    names: Sequence[str] | None,
    categorical: Sequence[bool],
    categories: Sequence[Sequence[str] | None],
    preview: Preview,
    options: RoleOptions,
) -> Schema:
    """Tie a booster's inputs, by their names or by the user's list, to a file's columns."""
    given = listed(preview, options.get("feature", []), "--feature")
    if not names:
        if len(given) != len(categorical):
            raise FraudbatchError(_ask_for_names(preview, len(categorical), len(given)))
        names = given
    elif given and list(map(fold, given)) != list(map(fold, names)):
        raise FraudbatchError(
            f"The booster names its own inputs ({', '.join(names[:5])}, ...), so leave out "
            '--feature. Map a column with another name as in --derive "Amount=amt".'
        )
    features = tuple(
        _feature(preview, *input_) for input_ in zip(names, categorical, categories, strict=True)
    )
    roles = find_roles(
        preview, options, [column for name in names if (column := preview.find(name))]
    )
    inputs = {fold(name) for name in names}
    derives = tuple(
        structs.replace(made, scales=fold(made.name) in inputs & set(map(fold, made.reads)))
        for made in preview.derives
    )
    own = {fold(name): name for name in names}
    # Drift and reasons go by name, so the roles take the booster's spelling.
    roles = structs.replace(
        roles,
        **{
            role: own.get(fold(name), name)
            for role in ("time", "amount")
            if (name := getattr(roles, role))
        },
    )
    return Schema(roles, features, derives)


def _feature(
    preview: Preview, name: str, categorical: bool, categories: Sequence[str] | None
) -> Feature:
    if categories:
        values = pl.Series(categories, dtype=pl.String).str.strip_chars()
        exact = plain_text(values).n_unique() < len(values)
        plain = plain_text(values, exact=exact)
        if plain.n_unique() < len(plain):
            raise FraudbatchError(
                f"The booster's categories for {name!r} differ only in spaces, which files do "
                "not keep. Retrain it on trimmed values."
            )
        return Feature(name, name, "text", tuple(plain), exact)
    column = preview.find(name)
    kind = (
        preview.kinds[column]
        if column and len(preview.values(column, "text").drop_nulls())
        else "number"
    )
    if (
        kind in ("text", "time")
        and column
        and preview.values(column, "number").null_count() == len(preview.sample)
    ):
        takes = (
            "category codes, and does not say what they stand for" if categorical else "a number"
        )
        raise FraudbatchError(
            f"For {name!r} the booster takes {takes}, but the file holds {kind}. Redo the encoding "
            f"from training, as in --derive \"{name}=CASE {name} WHEN 'a' THEN 0 WHEN 'b' "
            'THEN 1 END".'
        )
    return Feature(name, name, "flag" if kind == "flag" else "number")


def _ask_for_names(preview: Preview, wanted: int, given: int) -> str:
    numbers = [
        n
        for n, kind in preview.kinds.items()
        if kind in ("number", "flag") and not named.fits(n, *named.LABEL, *named.ID, named.COUNTER)
    ]
    example = ",".join(numbers) if len(numbers) == wanted else "A,B,C"
    return (
        f"The booster has {wanted} inputs and no names for "
        f"them{f', and --feature lists {given}' if given else ''}. "
        "A wrong order would give wrong scores with no error, so list them once, in the order of "
        f"training: fraudbatch models import FILE --sample INPUT --feature {example}"
    )
