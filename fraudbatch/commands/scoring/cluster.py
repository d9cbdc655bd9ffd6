"""Run chunk work on a Dask cluster's workers, which must see the same files as this machine."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fraudbatch.commands.intake import Mapper
from fraudbatch.errors import FraudbatchError
from fraudbatch.threads import map_on

T = TypeVar("T")
R = TypeVar("R")
CONNECT_SECONDS = 15


@contextmanager
def connected(address: str, scratch: Path) -> Iterator[Mapper]:
    """Give a map that runs on the cluster. A task whose worker dies runs again on another."""
    try:
        import distributed
    except ImportError:
        raise FraudbatchError(
            "--cluster needs Dask. Install fraudbatch with its [cluster] extra."
        ) from None
    logging.getLogger("distributed").propagate = False
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FraudbatchError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise FraudbatchError(
                f"The scheduler at {address} has no workers. Start one with 'dask "
                f"worker {address}'."
            ) from None
        blind = [worker for worker, sees in client.run(scratch.is_dir).items() if not sees]
        if blind:
            raise FraudbatchError(
                f"Worker {blind[0]} cannot see {scratch.parent.parent}. Mount the workspace and "
                "the inputs at the same paths on every worker."
            )
        yield partial(_map, client)


def _map(client: Any, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    from distributed import KilledWorker

    # As a task's result, the work travels once to each worker, and can be made again if lost.
    shipped = client.submit(_Parcel(work).open, key=f"fraudbatch-{uuid.uuid4().hex}")

    def submit(item: T) -> Any:
        return client.submit(_call, shipped, _Parcel(item), pure=False)

    try:
        yield from map_on(submit, items, ahead=2 * sum(client.nthreads().values()) + 2)
    except KilledWorker:
        raise FraudbatchError(
            "Workers kept dying on one chunk. See their logs, and give them more memory."
        ) from None


class _Parcel:
    """Keeps Dask from looking inside a value for tasks of its own."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def open(self) -> Any:
        return self.content


def _call(work: Callable[[T], R], item: _Parcel) -> R:
    return work(item.open())
