"""Keep a few rows of a chunk without keeping the chunk."""

import polars as pl


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy rows that were picked from a larger frame.

    Picked text only points into the text of the whole column, which so stays in memory. Writing
    the rows out takes along just what they point to, at any depth.
    """
    if all(dtype.is_numeric() or dtype.is_temporal() for dtype in rows.dtypes):
        return rows
    return pl.read_ipc_stream(rows.write_ipc_stream(None).getvalue())
