"""Which files in the watched folders are new, complete, and worth trying."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fraudbatch.errors import FraudbatchError
from fraudbatch.files.locations import S3, Source, matching
from fraudbatch.workspace.runs import RunState, Seen


@dataclass
class Arrivals:
    """Looks through folders without opening a file.

    Attributes:
        settings: A digest of all that could make a failed file succeed.
        waiting: Files that changed too recently to be complete.
        failing: The errors of files that failed before and are unchanged.
    """

    root: Path
    state: RunState
    settings: str
    settle_seconds: float
    waiting: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)

    def new(self, folder: str, *, optional: bool = False) -> list[Source]:
        """List a folder's files that need work. Its path may start from the workspace."""
        place = folder if folder.startswith(S3) else str(self.root / Path(folder).expanduser())
        sources = matching(place)
        if not (
            sources or optional or place.startswith(S3) or Path(place).exists() or "*" in place
        ):
            raise FraudbatchError(
                f"The folder {place} does not exist. Make or mount it, or correct fraudbatch.toml."
            )
        ready = []
        for source in sources:
            seen = self.state.seen.get(self._key(source))
            if seen and (seen.size, seen.modified) == (source.size, source.modified):
                if not seen.error:
                    continue
                if seen.settings == self.settings:
                    self.failing.append(seen.error)
                    continue
            # A time far ahead comes from a wrong clock, and would otherwise wait for good.
            if abs(time.time() - source.modified) < self.settle_seconds:
                self.waiting.append(source.name)
            else:
                ready.append(source)
        return ready

    def done(self, sources: Sequence[Source], outcomes: Sequence[tuple[str | None, bool]]) -> None:
        """Remember files by their error, if any, and whether another try might go better."""
        for source, (error, passing) in zip(sources, outcomes, strict=True):
            if not passing:
                settings = self.settings if error else None
                self.state.seen[self._key(source)] = Seen(
                    source.size, source.modified, error, settings
                )

    def _key(self, source: Source) -> str:
        return source.path.removeprefix(f"{self.root}{os.sep}")  # The workspace may be moved.
