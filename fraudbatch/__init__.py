"""Score transaction files for fraud, report on feedback, and retrain.

Each command is a function here. Its keyword arguments are the command's flags, with underscores.
The functions return result objects, raise ``FraudbatchError``, and print nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fraudbatch.errors import FraudbatchError, IncompleteError, UsageError

if TYPE_CHECKING:
    from fraudbatch.commands.compare import compare
    from fraudbatch.commands.demo import demo
    from fraudbatch.commands.explain import explain
    from fraudbatch.commands.feedback import feedback
    from fraudbatch.commands.importing import import_model
    from fraudbatch.commands.memory import load_model
    from fraudbatch.commands.models import change_policy, list_models, promote, rollback, show_model
    from fraudbatch.commands.nightly import run
    from fraudbatch.commands.prune import prune
    from fraudbatch.commands.report import report
    from fraudbatch.commands.retrain import retrain
    from fraudbatch.commands.score import score
    from fraudbatch.commands.simulate import simulate
    from fraudbatch.commands.status import status
    from fraudbatch.commands.train import train
    from fraudbatch.commands.withdraw import withdraw

__version__ = "0.1.0"
__all__ = [
    "FraudbatchError",
    "IncompleteError",
    "UsageError",
    "change_policy",
    "compare",
    "demo",
    "explain",
    "feedback",
    "import_model",
    "list_models",
    "load_model",
    "promote",
    "prune",
    "report",
    "retrain",
    "rollback",
    "run",
    "score",
    "show_model",
    "simulate",
    "status",
    "train",
    "withdraw",
]

# Where a function's module is not named after it.
_MODULES = {
    **dict.fromkeys(
        ["change_policy", "list_models", "promote", "rollback", "show_model"], "models"
    ),
    "import_model": "importing",
    "load_model": "memory",
    "run": "nightly",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a command when it is first used, so that starting costs only what is needed."""
        if name not in __all__:
            raise AttributeError(f"module 'fraudbatch' has no attribute {name!r}")
        return getattr(import_module(f"fraudbatch.commands.{_MODULES.get(name, name)}"), name)

    def __dir__() -> list[str]:
        return __all__
