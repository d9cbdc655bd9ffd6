"""Computed features, handed out in the order of the rows that wanted them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import numpy.typing as npt
import polars as pl


def _open(array: npt.NDArray[Any] | Path) -> npt.NDArray[Any]:
    # Mapped afresh each time, so that the pages read do not add up in the process's memory.
    return np.load(array, mmap_mode="r") if isinstance(array, Path) else array


@dataclass(frozen=True)
class Piece:
    """One key's features for some of the rows, held in memory or in two files.

    Attributes:
        column: Where the key's features begin among all the features.
        rows: The rows' positions, ascending.
        values: A float32 matrix with a line for each row.
    """

    column: int
    rows: npt.NDArray[np.int64] | Path
    values: npt.NDArray[np.float32] | Path

    def save(self, folder: Path) -> "Piece":
        """Move the piece to files. Their names are new, so a task can safely run twice."""
        rows, values = (folder / f"{uuid4().hex}.npy" for _ in range(2))
        np.save(rows, _open(self.rows))
        np.save(values, _open(self.values))
        return Piece(self.column, rows, values)

    def copy_to(self, table: npt.NDArray[np.float32], offset: int) -> None:
        """Fill in this piece's cells of a table whose first row is `offset`."""
        rows, values = _open(self.rows), _open(self.values)
        start, end = rows.searchsorted([offset, offset + len(table)])
        columns = slice(self.column, self.column + values.shape[1])
        table[rows[start:end] - offset, columns] = values[start:end]


@dataclass(frozen=True)
class Features:
    """History features. Can be pickled and shared by threads, while the scratch folder lasts."""

    names: list[str]
    clock: pl.LazyFrame
    pieces: list[Piece]

    def slice(self, offset: int, length: int) -> pl.DataFrame:
        """Give the Float32 features of up to `length` rows, with null where there is no value."""
        clock = self.clock.slice(offset, length).collect()
        table = np.full((clock.height, len(self.names) - clock.width), np.nan, np.float32)
        for piece in self.pieces:
            piece.copy_to(table, offset)
        return clock.hstack(
            [
                pl.Series(name, values, nan_to_null=True)
                for name, values in zip(self.names[clock.width :], table.T, strict=True)
            ]
        )
