"""The sizes at which reading is cut into pieces, and those past which it is refused."""

from fraudbatch.threads import WORKERS

# Refusals, set well above real use.
COLUMNS = 10_000
ROW_BYTES = 1 << 20
ROW_LINES = 1_000
WORKBOOK_BYTES = 1 << 30  # Unpacked. A workbook is read whole.

# Pieces: large enough to hide the cost of each call, and smaller when more are held at once.
BLOCK_BYTES = (54 << 20) // WORKERS
CHUNK_CELLS = 12_000_000 // WORKERS
CHUNK_ROWS = 393_216 // WORKERS

# How much of a file is looked at first, and how much makes a sample.
GLANCE_BYTES = 1 << 16
GLANCE_ROWS = 1_000
SAMPLE_ROWS = 20_000
