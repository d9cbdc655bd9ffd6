"""The ``fraudbatch`` program: the command line, in a process tuned to start and stop quickly."""

import gc
import os

from fraudbatch.cli import main


def program() -> None:
    # NumPy's BLAS would start a spinning thread for each core, and scoring never calls it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars reads ahead in proportion to its threads, which would break the memory ceilings.
    os.environ.setdefault("POLARS_ROW_GROUP_PREFETCH_SIZE", "4")
    os.environ.setdefault("POLARS_MAX_CONCURRENT_SCANS", "2")
    # One pool of memory for Polars' threads, which hand their chunks to each other.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,muzzy_decay_ms:0")
    gc.set_threshold(50_000)  # Importing makes many objects and frees none.
    try:
        main(prog_name="fraudbatch")
    finally:
        gc.freeze()  # Nor is there any use in searching them at exit.


if __name__ == "__main__":
    program()
