"""Tell a chat channel that a run needs attention."""

import html
from collections.abc import Sequence

import msgspec

TIMEOUT_SECONDS = 10


def post(url: str, lines: Sequence[str]) -> str | None:
    """Send Slack's incoming-webhook body. Give the failure, if any, without the secret URL."""
    import urllib.request
    from http.client import HTTPException

    if not url.startswith(("https://", "http://")):
        return "The webhook must start with https:// or http://."
    # Slack reads <...> as a link or a mention, and wants just these three characters escaped.
    body = msgspec.json.encode({"text": html.escape("\n".join(lines), quote=False)})
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", None) or type(error).__name__
        return f"The webhook failed ({cause}). The run's work is stored."
    return None
