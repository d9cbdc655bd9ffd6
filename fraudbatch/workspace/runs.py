"""What ``run`` remembers between passes, and the record of each."""

from datetime import UTC, datetime

import msgspec

from fraudbatch.files.writing import write_json
from fraudbatch.workspace.records import read_json
from fraudbatch.workspace.store import Workspace, now


class Seen(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file that has been dealt with. A failed one is tried again when ``settings`` differ."""

    size: int
    modified: float
    error: str | None = None
    settings: str | None = None


class RunState(msgspec.Struct):
    """Each step of a pass can be done again, so this is saved only after the step.

    Attributes:
        reviewed: The last batch that is in a review file.
        reviewing: The last batch of a review file that is being written.
        queued: Rows sent to review so far, by day.
        reported: A digest of what the report was last made from.
        told: The last batch whose alarms have been raised.
        retrained: The latest transaction time at the last retraining.
        sent: A digest of the last message to the webhook.
    """

    seen: dict[str, Seen] = {}
    last_arrival: datetime = msgspec.field(default_factory=now)
    reviewed: int = 0
    reviewing: int = 0
    queued: dict[str, int] = {}
    reported: str = ""
    told: int = 0
    retrained: datetime | None = None
    sent: str = ""


class RunRecord(msgspec.Struct):
    """The part of a run's record that ``status`` shows."""

    started: datetime
    seconds: float
    errors: list[str]
    alarms: list[str]


class Runs:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.root / "runs"
        self._state = self._folder / "state.json"

    def state(self) -> RunState:
        return read_json(self._state, RunState) if self._state.exists() else RunState()

    def save(self, state: RunState) -> None:
        write_json(self._state, state)

    def record(self, run: object) -> None:
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.json"
        write_json(self._folder / name, run)

    def last(self) -> RunRecord | None:
        latest = max(self._folder.glob("[0-9]*.json"), default=None)
        return read_json(latest, RunRecord) if latest else None
