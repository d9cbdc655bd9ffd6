"""The exceptions that callers handle."""


class FraudbatchError(Exception):
    """Work could not be done. The message gives the cause and the next step."""


class UsageError(FraudbatchError):
    """The options contradict each other, or one has an impossible value."""
