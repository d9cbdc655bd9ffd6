"""Time whole processes side by side. Run with ``make bench``."""
