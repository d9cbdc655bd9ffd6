"""The sizes at which reading is cut into pieces, and those past which it is refused."""

# Refusals, set well above real use.
COLUMNS = 10_000
ROW_BYTES = 1 << 20
ROW_LINES = 1_000
WORKBOOK_BYTES = 1 << 30  # Unpacked. A workbook is read whole.

# Pieces: large enough to hide the cost of each call, small enough to hold several at once.
BLOCK_BYTES = 24 << 20
CHUNK_CELLS = 4_000_000
CHUNK_ROWS = 262_144

# How much of a file is looked at first, and how much makes a sample.
GLANCE_BYTES = 1 << 16
GLANCE_ROWS = 1_000
SAMPLE_ROWS = 20_000
