"""Guarding the paths that do not exist yet, since no mount can.

Names that begin with a dot are held by an empty folder while commands run. Anything else that
appears where git or agentm would load it is renamed, which loses nothing.
"""

import fcntl
import os
import stat
import threading
from contextlib import suppress
from itertools import count

from agentm.core.lib.confining.layout import Layout, Mounts

SET_ASIDE = ".from-sandbox"
_PLACEHOLDER = 0o1755  # the sticky bit tells ours, even one that a killed process left


class Keeper:
    """Its methods block. Each `enter` is followed by one `leave`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._lock = threading.Lock()
        self._running = 0
        self._project: int | None = None
        self._known: dict[str, str | None] = {}  # each guarded path, and its target if a link
        self._notes: list[str] = []

    def enter(self) -> Mounts:
        with self._lock:
            self._running += 1
            if self._project is not None:
                return self.layout.mounts(self._sweep())
            # Removing a placeholder would undo its mount in another session's sandbox.
            project = os.open(self.layout.project, os.O_RDONLY)
            try:
                fcntl.flock(project, fcntl.LOCK_SH)
                for path in self.layout.reserved():
                    with suppress(FileExistsError, PermissionError):
                        os.mkdir(path, _PLACEHOLDER)
                guarded = self.layout.guarded()
            except BaseException:
                os.close(project)
                raise
            self._project = project
            self._known = dict.fromkeys(guarded)
            for link in filter(self.layout.is_loaded, filter(os.path.islink, guarded)):
                self._known[link] = os.readlink(link)
            return self.layout.mounts(guarded)

    def leave(self) -> list[str]:
        """Returns a sentence for each path that was set aside."""
        with self._lock:
            self._running -= 1
            if (project := self._project) is None:
                return []
            try:
                self._sweep()
            finally:
                if not self._running:
                    self._project = None
                    self._release(project)
            notes, self._notes = self._notes, []
            return notes

    def _sweep(self) -> Mounts:
        guarded = self.layout.guarded()
        for path in sorted(guarded):
            new = path not in self._known and self.layout.is_loaded(path)
            if new and not self._is_inside_known(path) and os.path.lexists(path):
                self._set_aside(path)
        for link, target in self._known.items():
            folder = os.path.dirname(link)
            # Never through a link, which could lead out of the sandbox.
            if target and _target(link) != target and _is_direct(folder):
                if os.path.lexists(link):
                    self._set_aside(link)
                os.symlink(target, link)
                self._notes.append(f"The sandbox put back the link {link}.")
        return self.layout.guarded() if self._notes else guarded

    def _is_inside_known(self, path: str) -> bool:
        """In a read-only folder, so it came from outside, as a spill file does."""
        while path != (parent := os.path.dirname(path)):
            if (path := parent) in self._known:
                return True
        return False

    def _set_aside(self, path: str) -> None:
        names = (f"{path}{SET_ASIDE}{number or ''}" for number in count())
        aside = next(name for name in names if not os.path.lexists(name))
        folder = os.path.dirname(path)
        if not os.access(folder, os.W_OK):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IWUSR)
        os.rename(path, aside)
        name = os.path.relpath(path, self.layout.project)
        self._notes.append(f"The sandbox protects {name}, so it is now {name}{aside[len(path) :]}.")

    def _release(self, project: int) -> None:
        try:
            fcntl.flock(project, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in self.layout.reserved():
                with suppress(OSError):
                    if (mode := os.lstat(path).st_mode) & stat.S_ISVTX:
                        os.chmod(path, mode & 0o777)  # it stays if something was put in it
                        os.rmdir(path)
        except BlockingIOError:
            pass  # the last session to finish removes them
        finally:
            os.close(project)


def _is_direct(folder: str) -> bool:
    return os.path.isdir(folder) and os.path.realpath(folder) == folder


def _target(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None
