"""Taking back the last prompt: its changes to files, and its part of the conversation."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

import msgspec

from agentm.core.abi.entries import Entry, Note, Queued, Stop
from agentm.core.abi.errors import AgentmError
from agentm.core.abi.messages import UserMessage, well_formed
from agentm.core.lib.calling import in_thread
from agentm.core.lib.printable import one_line
from agentm.core.lib.undoing.restore import fetch, restore, version_of
from agentm.core.lib.undoing.store import TOPIC, Change, Step, Store, Version

_TYPED = ("user", "skill")  # the sources of input that a person gave
_MOST_LISTED = 20
_CRASHED = "the run died in the middle of a command, so what that changed is not known"


async def take_back(
    branch: Sequence[Entry],
    store: Store,
    append: Callable[[Note, int], Awaitable[object]],
    *,
    partial: bool,
) -> str:
    """Undo and report, or raise `AgentmError` with nothing changed.

    With `partial`, what cannot be taken back is left as it is and the rest is undone.
    """
    if (start := _start_of_last_run(branch)) is None:
        raise AgentmError("There is nothing to undo.")
    records = [entry.record for entry in branch[start:]]
    notes = [
        record.data for record in records if isinstance(record, Note) and record.topic == TOPIC
    ]
    trail = _Trail(msgspec.convert(notes, list[Step]))
    # Files first: if the log then fails, another undo finds them done and finishes the job.
    report = await in_thread(_restore_files, trail, store, partial)
    await append(Note("undone", {"tip": branch[-1].id}), branch[start].parent)
    prompts = dict.fromkeys(filter(None, map(_prompt_in, branch[start:])))
    heading = [f"Took back: {one_line(prompt.text)}" for prompt in prompts]
    return well_formed("\n".join([*heading, *report]))


def _prompt_in(entry: Entry) -> UserMessage | None:
    message = entry.record.message if isinstance(entry.record, Queued) else entry.record
    return message if isinstance(message, UserMessage) and message.source in _TYPED else None


def _start_of_last_run(branch: Sequence[Entry]) -> int | None:
    """Where the last prompt arrived. What steered a run belongs to the prompt that began it."""
    start, queued = None, set()
    keys = {entry.record.message.key for entry in branch if isinstance(entry.record, Queued)}
    for index in reversed(range(len(branch))):
        record = branch[index].record
        if isinstance(record, Stop) and start is not None and not queued:
            break
        if prompt := _prompt_in(branch[index]):
            start = index
            if isinstance(record, Queued):
                queued.discard(prompt.key)
            elif prompt.key in keys:  # going back only to its delivery would deliver it again
                queued.add(prompt.key)
    return start


class _Trail:
    """What the notes of one run add up to."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.versions: dict[Path, list[Version]] = {}  # the first is the one to go back to
        self.mixed: set[Path] = set()  # someone else changed these between two of the run's changes
        self.missed: set[Path] = set()
        self.faults: list[str] = []
        self.unwatched = False
        self._watching = False
        self._new_in_watch: set[Path] = set()
        for step in steps:
            self._follow(step)
        self.faults += [_CRASHED] * self._watching

    def _follow(self, step: Step) -> None:
        for change in step.changes:
            self._add(change, step)
        self.missed.update(map(_path, step.missed))
        if step.error:
            self.faults.append(f"a change was not recorded ({step.error})")
        elif step.kind == "unwatched":
            self.unwatched = True
        if step.kind in ("began", "ended"):
            self.faults += [_CRASHED] * (self._watching and step.kind == "began")
            self._watching, self._new_in_watch = step.kind == "began", set()

    def _add(self, change: Change, step: Step) -> None:
        path = _path(change.path)
        if path not in self.versions:
            self.versions[path] = [change.before]
            self._new_in_watch.add(path)
        elif change.before not in self.versions[path]:
            # A command and a file tool that overlap are noted in either order.
            if step.kind == "ended" and path in self._new_in_watch:
                self.versions[path].insert(0, change.before)
            elif step.kind == "ended" or not self._watching:
                self.mixed.add(path)
        self.versions[path].append(change.after)


def _restore_files(trail: _Trail, store: Store, partial: bool) -> list[str]:
    wanted, changed = {}, []
    for path, versions in trail.versions.items():
        if (now := version_of(path)) == versions[0]:
            continue
        if now in versions and path not in trail.mixed:
            wanted[path] = versions[0]
        else:
            changed.append(path)
    with tempfile.TemporaryDirectory(dir=store.make("undone") if wanted else None) as blobs:
        gone = fetch(store, wanted, Path(blobs))
        obstacles = [
            *(f"  {fault}" for fault in dict.fromkeys(trail.faults)),
            *_listed(changed, store, "{} has been changed by something else"),
            *_listed(gone, store, "the old content of {} is no longer kept"),
        ]
        if obstacles and not partial:
            advice = "With --partial, undo takes back the rest and leaves these as they are."
            raise AgentmError(well_formed("\n".join(["Nothing was undone:", *obstacles, advice])))
        for path in gone:
            del wanted[path]
        aside = restore(store, wanted, Path(blobs)) if wanted else None
    left = [*obstacles, *_listed(trail.missed, store, "{} is too large, or a whole repository")]
    if trail.unwatched:
        left.append("  whatever commands changed, since git does not track this folder")
    return [
        *_listed([path for path in wanted if wanted[path]], store, "restored {}"),
        *_listed([path for path in wanted if not wanted[path]], store, "removed {}"),
        *(["Not taken back:", *left] if left else []),
        *([f"The files as they were before this undo: {aside}"] if aside else []),
    ]


def _listed(paths: Iterable[Path], store: Store, template: str) -> list[str]:
    names = sorted(str(path).removeprefix(f"{store.cwd}/") for path in paths)
    more = [f"  and {len(names) - _MOST_LISTED:,} more"] if len(names) > _MOST_LISTED else []
    return [*(f"  {template.format(name)}" for name in names[:_MOST_LISTED]), *more]


def _path(quoted: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(quoted)))
