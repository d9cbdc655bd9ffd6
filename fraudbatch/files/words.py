"""Text, ids and yes/no flags, read alike whichever program wrote them."""

import polars as pl

# What databases and data frames write for "no value". "NA" is left out: it is also Namibia.
NO_TEXT = ["", "NULL", "null", "\\N", "NaN", "nan", "<NA>", "#N/A"]
# Where a number, flag or time is due, more words can only mean "no value". Lower case.
NO_VALUE = [word.lower() for word in NO_TEXT]
NO_VALUE += ["na", "n/a", "n.a.", "none", "nil", "nat", "(null)", "-", "--", "\u2013", "\u2014"]
NO_VALUE += ["?", "."]

FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1,0", "1.00", "1,00"], True)
FLAGS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "0,0", "0.00", "0,00"], False)

ROUNDED = r"^-?\d(?:(?:[.,]\d+)?[eE]\+|[.,]\d+[eE])\d{2}$"

_UNTIDY = r"^[\s'=]|\s$|\.0+$|\d[eE]\+|^(?:True|TRUE|False|FALSE)$"
_CELL = pl.first()


def bare(text: pl.Series) -> pl.Series:
    """Strip the spaces and quotes around a number, flag or time, and make "no value" null."""
    cell = _CELL.str.strip_chars(" \t\r\n\u00a0\u202f'\"")
    return apply(text, pl.when(~cell.str.to_lowercase().is_in(NO_VALUE)).then(cell))


def apply(series: pl.Series, *steps: pl.Expr) -> pl.Series:
    """Run expressions on ``pl.first()`` in turn, whatever the series is called."""
    frame = series.rename("cell").to_frame().lazy()
    for step in steps:
        frame = frame.select(cell=step)
    return frame.collect(engine="in-memory").to_series()


def as_string(series: pl.Series) -> pl.Series:
    """Spell values of any plain type as a CSV file would."""
    if series.dtype == pl.Binary:
        # Some writers store text as bytes. Other bytes, such as hashes, are shown in hex.
        return pl.Series([_decode(value) for value in series], dtype=pl.String)
    if series.dtype == pl.Duration:
        return series.dt.to_string()
    if series.dtype.is_float():
        whole = pl.when(_CELL.floor() == _CELL).then(_CELL.cast(pl.Int64, strict=False))
        return apply(series, pl.coalesce(whole.cast(pl.String), _CELL.cast(pl.String)))
    return series.cast(pl.String)


def _decode(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError as error:
        return error.object.hex()


def parse_text(series: pl.Series) -> pl.Series:
    """Give stripped text, in which 123, 123.0 and "123.0" are all "123" and a blank is null."""
    text = as_string(series)
    if series.dtype.is_integer():
        return text
    if not apply(text, (_CELL.str.contains(_UNTIDY) | _CELL.is_in(NO_TEXT)).any()).item():
        return text
    return apply(
        text,
        _CELL.str.strip_chars()
        # The guards that keep a spreadsheet from running text or dropping zeros.
        .str.replace(r"""^(?:'([=+\-@\t\r].*)|'(\d+)'?|="([^"]*)")$""", "${1}${2}${3}")
        .str.replace(r"^(-?\d+)\.0+$", "${1}"),
        # R writes the round number 100000 as 1e+05, which loses nothing.
        pl.when(_CELL.str.contains(r"^\de\+0\d$"))
        .then(_CELL.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String))
        .when(_CELL.is_in(["True", "TRUE", "False", "FALSE"]))
        .then(_CELL.str.to_lowercase())
        .when(~_CELL.is_in(NO_TEXT))
        .then(_CELL),
    )


def rounded_ids(series: pl.Series) -> pl.Series:
    """Mark the ids that have lost digits, in a spreadsheet or in a float."""
    if series.dtype.is_float():
        exact = 2.0**24 if series.dtype == pl.Float32 else 2.0**53
        return series.fill_nan(None).abs() >= exact
    return series.str.contains(ROUNDED)


def parse_flags(text: pl.Series) -> pl.Series:
    """Read `bare` text as Boolean, giving null for any other word."""
    return text.str.to_lowercase().replace_strict(FLAGS, default=None, return_dtype=pl.Boolean)
