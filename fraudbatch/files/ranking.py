"""Sort any number of rows in flat memory, by spilling sorted runs to disk."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from fraudbatch.files.memory import detached
from fraudbatch.files.writing import as_text

RUN_BYTES = 24 * 2**20
_KEY = "fraud_rank_key"
_ARRIVAL_BITS = np.uint64(32)
_SAMPLES_PER_RUN = 256


class Ranking:
    """Collects frames, and gives their rows back with the highest score first.

    Ties, and rows with no score, keep the order in which they came. Frames may differ in their
    columns: the result has them all, as text where their types disagree.
    """

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._schema: dict[str, pl.DataType] = {}
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0.0
        self._runs: list[Path] = []
        self._samples: list[np.ndarray] = []
        self._rows = 0

    def add(self, frame: pl.DataFrame, scores: pl.Series | None = None) -> None:
        """Take in rows. Scores are compared as float32, and a negative one counts as zero."""
        for name, dtype in frame.schema.items():
            if self._schema.setdefault(name, dtype) != dtype:
                self._schema[name] = pl.String()
        if frame.is_empty():
            return
        # One integer holds the score, whose bits sort as it does, and then the order of arrival.
        key = np.arange(self._rows, self._rows + len(frame), dtype=np.uint64)
        if scores is not None:
            values = scores.to_numpy().astype(np.float32)
            bits = np.where(values > 0, values, np.float32(0)).view(np.uint32)
            key |= (~bits).astype(np.uint64) << _ARRIVAL_BITS
        self._rows += len(frame)
        row_bytes = frame.estimated_size() / len(frame) + 8 * frame.width
        keyed = frame.hstack([pl.Series(_KEY, key)])
        for rows in keyed.iter_slices(int(RUN_BYTES / 4 / row_bytes) + 1):
            self._held.append(detached(rows))
            self._held_bytes += row_bytes * len(rows)
            if self._held_bytes >= RUN_BYTES:
                self._spill()

    def frames(self) -> Iterator[pl.DataFrame]:
        """Yield all the rows in order, in at least one frame."""
        if not self._runs:
            yield self._sorted(self._held).drop(_KEY)
            return
        if self._held:
            self._spill()
        # Keys sampled evenly from every run cut them all into ranges of about one run's size.
        bounds = np.sort(np.concatenate(self._samples))[_SAMPLES_PER_RUN::_SAMPLES_PER_RUN]
        cuts = [self._cuts(run, bounds) for run in self._runs]
        for index in range(len(bounds) + 1):
            parts = [
                _read(run, cut[index], cut[index + 1])
                for run, cut in zip(self._runs, cuts, strict=True)
                if cut[index] < cut[index + 1]
            ]
            yield self._sorted(parts).drop(_KEY)

    def _sorted(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        schema = pl.Schema({**self._schema, _KEY: pl.UInt64()})
        if not frames:
            return schema.to_frame()
        return pl.concat(_conformed(frame, schema) for frame in frames).sort(_KEY)

    def _spill(self) -> None:
        run = self._sorted(self._held)
        folder = self._runs[0].parent if self._runs else Path(tempfile.mkdtemp(dir=self._scratch))
        self._runs.append(folder / f"{len(self._runs)}.arrow")
        run.write_ipc(self._runs[-1], compat_level=pl.CompatLevel.oldest())
        picks = np.linspace(0, len(run) - 1, _SAMPLES_PER_RUN).astype(np.int64)
        self._samples.append(run[_KEY].to_numpy()[picks])
        self._held, self._held_bytes = [], 0

    @staticmethod
    def _cuts(run: Path, bounds: np.ndarray) -> np.ndarray:
        keys = pl.read_ipc(run, columns=[_KEY]).to_series().to_numpy()
        return np.concatenate([[0], np.searchsorted(keys, bounds), [len(keys)]])


def _read(run: Path, start: int, stop: int) -> pl.DataFrame:
    """Copy a range of rows out of a mapped file, so that only their pages are touched."""
    import pyarrow as pa

    with pa.memory_map(str(run)) as mapped:
        table = pa.ipc.open_file(mapped).read_all().slice(start, stop - start)
        return pl.DataFrame(pa.concat_batches(table.to_batches()))


def _conformed(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    own = frame.schema
    if own == schema:
        return frame

    def column(name: str, dtype: pl.DataType) -> pl.Series:
        if name not in own:
            return pl.Series(name, dtype=dtype).extend_constant(None, len(frame))
        return as_text(frame[name]) if dtype == pl.String else frame[name].cast(dtype)

    return pl.DataFrame([column(name, dtype) for name, dtype in schema.items()])
