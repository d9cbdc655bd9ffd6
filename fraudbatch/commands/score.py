"""The ``score`` command: choose the model, and decide whether the run counts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from fraudbatch.commands.scoring.results import ScoreResult
from fraudbatch.commands.scoring.run import Scoring
from fraudbatch.commands.session import Inputs, Session, session_for, sources_of
from fraudbatch.errors import FraudbatchError, IncompleteError, UsageError
from fraudbatch.files.locations import STREAM, Source
from fraudbatch.files.writing import check_destination
from fraudbatch.model.bundle import Model
from fraudbatch.options import ScoreOptions
from fraudbatch.settings import resolve


def score(inputs: Inputs, **given: Unpack[ScoreOptions]) -> ScoreResult:
    """Score transaction files, and write the flagged rows with probabilities and reasons.

    Args:
        inputs: Files, folders, patterns or ``s3://`` addresses.

    Raises:
        IncompleteError: Some files failed. The others were scored, as its ``result`` shows.
    """
    options = resolve(ScoreOptions, given)
    with session_for(options) as session:
        sources = sources_of(inputs)
        output = str(options.get("output", ""))
        if output:
            check_destination(output, sources)
        if len(sources) > 1 and any(source.is_stream for source in sources):
            raise UsageError("Standard input (-) cannot be scored together with files.")
        champion = session.registry.champion()
        wanted = str(options.get("model", champion or ""))
        model = session.registry.load(wanted) if session.registry.find(wanted) else None
        piped = (
            model
            and output == STREAM
            and not model.spec.schema.history
            and not {"top", "cluster"} & set(options)
        )
        notes: list[str] = []
        if not model:
            _check_exists(session, wanted)
        if not piped:
            sources = [
                source.spooled(session.scratch) if source.is_stream else source
                for source in sources
            ]
        model = model or _bring_in(session, wanted, sources, options, notes)

        own = np.float32(options.get("threshold", model.spec.threshold)) == np.float32(
            model.spec.threshold
        )
        trial = "top" in options or (
            champion is not None and not (own and model.version == champion)
        )
        keep = not trial and not options.get("no_keep")
        if trial and not options.get("no_keep"):
            notes.append(
                "This is a trial, so no rows were stored: only the champion's own decisions count."
            )
        if keep:
            session.lock()
        result = Scoring(session, model, options, keep=keep).run(sources)
    result.trial, result.notes = trial, notes + result.notes
    if result.errors:
        raise IncompleteError("\n".join(result.errors), result)
    return result


def _check_exists(session: Session, wanted: str) -> None:
    if not wanted and not session.registry.starter.is_dir():
        raise session.registry.no_champion()
    if wanted and not Path(wanted).exists():
        known = ", ".join(session.registry.versions()) or "none"
        raise FraudbatchError(
            f"--model {wanted} is neither a file nor a version. The workspace has: {known}."
        )


def _bring_in(
    session: Session, path: str, sources: Sequence[Source], options: ScoreOptions, notes: list[str]
) -> Model:
    """Copy a model from outside the workspace, or else the starter, if it fits the input."""
    from fraudbatch.commands.importing import copy_in

    if path:
        model = copy_in(session, Path(path), sources, options)
        notes.append(f"{path} is {model.version} in this workspace.")
    else:
        try:
            model = copy_in(session, session.registry.starter, sources, options)
        except FraudbatchError as error:
            raise session.registry.no_champion(
                f", and the starter model does not suit: {str(error).split('. ')[0]}"
            ) from None
        notes.append(
            "Using the starter model, trained on one day of the public ULB and "
            "Worldline card data. "
            "Replace it with 'fraudbatch train YOUR_FILE'."
        )
    notes.extend(model.spec.origin.notes)
    return model
