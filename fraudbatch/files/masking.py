"""Hide the middle of full card numbers, leaving the first six digits and the last four."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

# A run of digits, or the groups in which cards are printed. Digits after a decimal point are a
# fraction, and digits that go on into letters are a token.
_NUMBER = (
    r"(?:\d{13,19}|\d{4}(?:[ -]\d{4}){2}[ -]\d{1,4}(?:[ -]\d{3}\b)?|\d{4}[ -]\d{6}[ -]\d{4,5})"
)
_IN_TEXT = re.compile(rf"(?<!\d)(?<!\d\.){_NUMBER}(?!\d)", re.ASCII)
_WHOLE = r"^\W*(\d{4}[ -]?\d{2})(?:[ -]?\d){2,9}[ -]?(\d{4})(?:\.0+)?\W*$"
_HIDDEN = "******"


def _is_card(number: str) -> bool:
    """Apply the Luhn check, which every card number passes and one other number in ten."""
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return digits[-1] != 0 and (sum(digits[::2]) + sum(doubled)) % 10 == 0


def mask_text(text: str) -> str:
    """Mask each card number in a piece of text."""

    def hide(match: re.Match[str]) -> str:
        digits = re.sub(r"\D", "", match[0])
        return digits[:6] + _HIDDEN + digits[-4:] if _is_card(digits) else match[0]

    return _IN_TEXT.sub(hide, text)


def mask(values: pl.Series) -> pl.Series:
    """Mask each card number in a text column."""
    suspects = values.filter(values.str.contains(_NUMBER.replace(r"\d", "[0-9]"))).unique()
    changes = {old: new for old in suspects if (new := mask_text(old)) != old}
    return values.replace(changes) if changes else values


def mask_cards(values: pl.Series) -> pl.Series:
    """Mask a column known to hold cards: every long number goes, valid or mistyped."""
    return mask(_as_text(values).str.replace(_WHOLE, f"${{1}}{_HIDDEN}${{2}}"))


def card_share(values: pl.Series) -> float | None:
    """Give the share of a column's long numbers that are valid cards, or None if it has none.

    Near 1 for cards, and near 0.1 for long ids, which must keep all their digits.
    """
    if values.dtype.is_numeric():
        values = values.filter(values.cast(pl.Float64) >= 1e12)
    elif values.dtype != pl.String:
        return None
    text = _as_text(values.head(2000))
    numbers = text.str.extract(rf"^\W*({_NUMBER})(?:\.0+)?\W*$").drop_nulls().unique().head(200)
    return sum(map(_is_card, numbers)) / len(numbers) if len(numbers) else None


def holds_cards(values: pl.Series) -> bool:
    """Tell whether a column is made of card numbers, beyond what chance gives to a few long ids."""
    share = card_share(values)
    return share is not None and share > 0.8 and values.n_unique() >= 5


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        values = values.cast(pl.Int128, strict=False)
    return values.cast(pl.String)


@dataclass(frozen=True)
class Masks:
    """How to mask each column of one file.

    Attributes:
        cards: Columns made of card numbers.
        clear: Columns to leave as they are. All other text is searched.
    """

    cards: frozenset[str]
    clear: frozenset[str]

    @classmethod
    def plan(cls, sample: pl.DataFrame, cards: Collection[str], clear: Collection[str]) -> "Masks":
        """Add what a file's leading rows show to the columns whose nature is already known."""
        cards, clear = set(cards), set(clear)
        for values in sample:
            if values.name in cards:
                if values.dtype.is_numeric() and not (values >= 1e11).any():
                    cards.remove(values.name)  # Short numeric keys keep their type.
            elif values.name not in clear and (share := card_share(values)) is not None:
                (cards if share >= 0.5 else clear).add(values.name)
        return cls(frozenset(cards), frozenset(clear))

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        masked = [
            mask_cards(frame[name]) if name in self.cards else _mask_within(frame[name])
            for name, dtype in frame.schema.items()
            if name in self.cards or (name not in self.clear and not dtype.is_numeric())
        ]
        return frame.with_columns(masked) if masked else frame


def _mask_within(values: pl.Series) -> pl.Series:
    """Mask text at any depth of a nested column."""
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        return mask(values.cast(pl.String))
    if values.dtype == pl.Struct:
        fields = pl.DataFrame([_mask_within(field) for field in values.struct.unnest()])
        whole = pl.when(values.is_not_null()).then(fields.to_struct())
        return pl.select(whole.alias(values.name)).to_series()
    if values.dtype == pl.List and "String" in str(values.dtype):
        inner = pl.element().map_batches(_mask_within, pl.self_dtype(), is_elementwise=True)
        return values.list.eval(inner)
    return values
