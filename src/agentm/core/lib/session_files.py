"""The stored form of a session: JSON Lines, a header and then one entry to a line."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from agentm.core.abi.entries import Entry, Header
from agentm.core.abi.errors import ConfigError, Problem, StorageError
from agentm.core.lib.json import encode

FORMAT = 1

_ID = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_ENTRY = msgspec.json.Decoder(Entry)


class _Version(msgspec.Struct):
    format: int


class SessionFile(NamedTuple):
    header: Header
    entries: list[Entry]
    size: int  # the bytes that they take; a crash may have left part of an entry after them


def session_path(home: Path, session_id: str) -> Path:
    if not _ID.fullmatch(session_id):
        raise StorageError(f"{session_id!r} is not a session id: use letters, digits, _, . and -")
    return home / "sessions" / f"{session_id}.jsonl"


def header_line(header: Header) -> bytes:
    return encode({"format": FORMAT, **msgspec.to_builtins(header)}) + b"\n"


def read_header(path: Path) -> Header | None:
    """None if there is no such file, or a crash came before its first line was whole."""
    try:
        with path.open("rb") as file:
            return _parse_header(file.readline(100_000), path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error.strerror}") from None


def read_session(path: Path, *, salvage: bool = False) -> SessionFile:
    """Read a log, even one that is being written. `salvage` stops quietly at damage."""
    if (header := read_header(path)) is None:
        raise StorageError(f"{path} holds no session")
    entries: list[Entry] = []
    with path.open("rb", buffering=1 << 20) as file:
        size = len(file.readline())
        for line in file:
            if not line.endswith(b"\n") or b"\0" in line:  # cut off; never synced, and so zeros
                break
            if line.isspace():
                pass
            elif entry := _parse_entry(line, len(entries) + 1):
                entries.append(entry)
            elif salvage:
                break
            else:
                raise StorageError(
                    f"{path}:{len(entries) + 2}: this entry is damaged\n"
                    f"  `agentm sessions fork {header.id}` saves all that comes before it."
                )
            size += len(line)
    return SessionFile(header, entries, size)


def session_files(home: Path) -> list[Path]:
    """Every log, the one last written first."""
    found = []
    with suppress(FileNotFoundError), os.scandir(home / "sessions") as folder:
        for file in folder:
            with suppress(FileNotFoundError):
                if file.name.endswith(".jsonl"):
                    found.append((file.stat().st_mtime_ns, file.name))
    return [home / "sessions" / name for _, name in sorted(found, reverse=True)]


def root_sessions(home: Path, cwd: Path | None = None) -> Iterator[tuple[Path, Header]]:
    """The readable sessions that are no one's child, the latest first; with `cwd`, its own."""
    for path in session_files(home):
        with suppress(StorageError):
            header = read_header(path)
            if header and not header.parent and (cwd is None or header.cwd == str(cwd)):
                yield path, header


def find_session(home: Path, prefix: str | None, cwd: Path) -> Path:
    """The log of an id or a unique start of one; given neither, the folder's latest."""
    if prefix is None:
        for path, _ in root_sessions(home, cwd):
            return path
        fix = "`agentm sessions --all` lists those of other folders."
        raise ConfigError(Problem(f"there is no session in {cwd} yet", fix=fix))
    if _ID.fullmatch(prefix) and (path := session_path(home, prefix)).exists():
        return path
    found = [path for path in session_files(home) if prefix and path.name.startswith(prefix)]
    found = [path for path in found if not getattr(read_header(path), "parent", None)] or found
    if len(found) > 1:
        ids = ", ".join(path.stem for path in found[:5])
        raise ConfigError(
            Problem(f"{len(found)} sessions begin with {prefix!r}", fix=f"Such as: {ids}")
        )
    if not found:
        fix = "`agentm sessions` lists them."
        raise ConfigError(Problem(f"there is no session {prefix!r}", fix=fix))
    return found[0]


def _parse_header(line: bytes, path: Path) -> Header | None:
    if not line.endswith(b"\n"):
        return None
    try:
        if (found := msgspec.json.decode(line, type=_Version).format) > FORMAT:
            raise StorageError(f"{path} is in format {found}, which needs a newer agentm")
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise StorageError(f"{path}:1: this is not the header of a session") from None


def _parse_entry(line: bytes, expected_id: int) -> Entry | None:
    try:
        entry = _ENTRY.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return entry if entry.id == expected_id and 0 <= entry.parent < entry.id else None
