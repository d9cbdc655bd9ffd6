"""One summary, rendered as terminal text, JSON and HTML."""
