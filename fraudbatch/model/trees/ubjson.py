"""Decode the UBJSON that XGBoost writes. Its own reader can crash the process on a damaged file."""

import io
import struct
from typing import Any

_NUMBERS = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def decode(content: bytes) -> Any:
    """Give the document as ``json.loads`` would. Raises ValueError if it is damaged."""
    stream = io.BytesIO(content)

    def take(size: int) -> bytes:
        if not 0 <= size <= len(content) - stream.tell():
            raise ValueError("it ends too soon")
        return stream.read(size)

    def numbers(marker: bytes, count: int) -> list[Any]:
        if marker not in _NUMBERS:
            raise ValueError(f"byte {stream.tell():,} is not UBJSON")
        packed = take(count * struct.calcsize(f">{_NUMBERS[marker]}"))
        return list(struct.unpack(f">{count}{_NUMBERS[marker]}", packed))

    def length(marker: bytes) -> int:
        return int(numbers(marker, 1)[0])

    def array(marker: bytes) -> list[Any]:
        if marker == b"$":
            kind, _ = take(1), take(1)
            return numbers(kind, length(take(1)))
        if marker == b"#":
            return [value(take(1)) for _ in range(length(take(1)))]
        items = []
        while marker != b"]":
            items.append(value(marker))
            marker = take(1)
        return items

    def value(marker: bytes) -> Any:
        if marker == b"{":
            keys = iter(lambda: take(1), b"}")
            return {take(length(key)).decode(): value(take(1)) for key in keys}
        if marker == b"[":
            return array(take(1))
        if marker == b"S":
            return take(length(take(1))).decode()
        return _CONSTANTS[marker] if marker in _CONSTANTS else numbers(marker, 1)[0]

    return value(take(1))
