"""Turn files, folders, patterns, ``s3://`` addresses and ``-`` into sources to read."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from io import BufferedReader, RawIOBase
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

import xxhash

from fraudbatch.errors import FraudbatchError

STREAM = "-"
S3 = "s3://"
TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".psv", ".txt", ".dat", ".parquet", ".parq", ".pq", ".xlsx", ".xls"),
    *(".gz", ".zst", ".zstd", ".zip", ""),
}
# Hidden files, Spark's markers and unfinished work, and a spreadsheet's lock files.
SKIPPED_PREFIXES = (".", "_", "~$")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@cache
def s3() -> Any:
    """Connect to the object store that the usual AWS variables name."""
    from pyarrow.fs import S3FileSystem

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return S3FileSystem(endpoint_override=endpoint)


class _StandardInput(RawIOBase):
    """Standard input, hashed as it passes, since it cannot be read a second time."""

    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = cast(BufferedReader, sys.stdin.buffer).readinto1(buffer)
        self.hash.update(memoryview(buffer)[:count])
        return count


@dataclass(frozen=True)
class Source:
    """One input file.

    Attributes:
        name: The path or address as the user would write it.
        path: An absolute path, an ``s3://`` address, or ``-``.
        modified: Seconds since the epoch.
        partitions: Values from ``key=value`` folders above the file, as text.
    """

    name: str
    path: str
    size: int = 0
    modified: float = 0.0
    partitions: dict[str, str] = field(default_factory=dict)
    _stream: _StandardInput | None = None

    @property
    def is_stream(self) -> bool:
        return self._stream is not None

    @property
    def is_local(self) -> bool:
        return not self.is_stream and not self.path.startswith(S3)

    def open(self) -> BinaryIO:
        """Open the raw bytes. A stream opens once and cannot seek."""
        if self._stream:
            return BufferedReader(self._stream)
        if self.is_local:
            return Path(self.path).open("rb")
        return cast(BinaryIO, s3().open_input_file(self.path.removeprefix(S3)))

    def digest(self) -> str:
        """Hash the content, whatever the file is called. A stream must have been read first."""
        hashed = self._stream.hash.copy() if self._stream else xxhash.xxh3_128()
        if not self.is_stream:
            try:
                with self.open() as file:
                    buffer = memoryview(
                        bytearray(min(self.size + 1, 2**20 if self.is_local else 2**24))
                    )
                    while count := cast(BufferedReader, file).readinto(buffer):
                        hashed.update(buffer[:count])
            except OSError as error:
                raise FraudbatchError(f"Cannot read {self.name}: {error}") from error
        hashed.update(repr(sorted(self.partitions.items())).encode())
        return hashed.hexdigest()

    def spooled(self, folder: Path) -> "Source":
        """Copy a stream into ``folder``, so that it can be read more than once."""
        if not self.is_stream:
            return self
        path = folder / "standard-input"
        with path.open("wb") as copy:
            shutil.copyfileobj(self.open(), copy)
        return replace(self, path=str(path), size=path.stat().st_size, _stream=None)


def find(inputs: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """List each input's files in name order, once each. An input with no file is an error."""
    sources: dict[str, Source] = {}
    for given in map(str, inputs):
        found = matching(given)
        if not found:
            raise FraudbatchError(
                f"No file found at {given}. Give a CSV, Parquet or .xlsx file, a folder of them, "
                "or a pattern such as 'inbox/*.csv'."
            )
        for source in found:
            sources.setdefault(source.path, source)
    return list(sources.values())


def matching(given: str) -> list[Source]:
    """List the files of one input, which may be none."""
    if given == STREAM:
        return [Source("standard input", STREAM, _stream=_StandardInput())]
    try:
        found = _objects(given) if given.startswith(S3) else _files(str(Path(given).expanduser()))
        return sorted(found, key=lambda source: source.path)
    except OSError as error:
        raise FraudbatchError(f"Cannot list {given}: {error}") from error


def _files(given: str) -> Iterator[Source]:
    if Path(given).exists():  # A real name such as t[1].csv is not a pattern.
        root, matches = given, [given]
    else:
        root, matches = _fixed_folder(given), glob.glob(given, recursive=True)  # noqa: PTH207
    seen = set()
    for match in map(Path, matches):
        paths = _walk(match) if match.is_dir() else [match]
        for path in paths:
            if path not in seen and _wanted(path.relative_to(root).parts, named=path == match):
                seen.add(path)
                status = path.stat()
                partitions = _partitions(path.as_posix())
                yield Source(
                    str(path), str(path.absolute()), status.st_size, status.st_mtime, partitions
                )


def _walk(folder: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error  # The default passes over an unreadable folder, and its rows with it.

    walked = os.walk(folder, onerror=fail, followlinks=True)
    return [Path(parent, name) for parent, _, names in walked for name in names]


def _objects(given: str) -> Iterator[Source]:
    from pyarrow.fs import FileSelector

    key = given.removeprefix(S3).rstrip("/")
    root, infos = key, [s3().get_file_info(key)]
    if not infos[0].is_file:
        root = _fixed_folder(key)
        infos = s3().get_file_info(FileSelector(root, allow_not_found=True, recursive=True))
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/?|\*|\?)", key)
    pattern = re.compile(
        "".join(wildcards.get(part) or re.escape(part) for part in parts) + "(?P<below>/.*)?"
    )
    for info in infos:
        match = info.is_file and pattern.fullmatch(info.path)
        below = PurePosixPath(info.path).relative_to(root).parts
        if match and _wanted(below, named=not match["below"]):
            address = S3 + info.path
            yield Source(address, address, info.size, info.mtime_ns / 1e9, _partitions(info.path))


def _fixed_folder(pattern: str) -> str:
    """Give the part of a pattern above its first wildcard."""
    fixed, *rest = re.split(r"[*?\[]", pattern, maxsplit=1)
    return Path(fixed + "x").parent.as_posix() if rest else pattern


def _wanted(parts: tuple[str, ...], *, named: bool) -> bool:
    """Judge a file by its path below the input. A file found in a folder must look like a table."""
    if any(part.startswith(SKIPPED_PREFIXES) and "=" not in part for part in parts):
        return False
    return named or PurePosixPath(parts[-1]).suffix.lower() in TABLE_SUFFIXES


def _partitions(path: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in PurePosixPath(path).parts[:-1] if "=" in part)
    return {unquote(key): "" if value == HIVE_NULL else unquote(value) for key, value in pairs}
