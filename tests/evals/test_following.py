"""A workspace that is built again from its changes equals the original."""

import os
import random

import pytest

from agentm.evals.workspace import clear_way, fresh_workspace, real_folder

pytestmark = pytest.mark.counterpart  # for the temporal extra

NAMES = ["a", "b", "a/c", "a/c/d", "b/é", os.fsdecode(b"\xff")]


def contents(folder):
    return {
        path.relative_to(folder): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def change(folder, chance, outside):
    name = chance.choice(NAMES)
    match chance.choice(["write", "write", "folder", "link", "remove", "mode"]):
        case "write" if (folder / name).is_file():
            (folder / name).write_bytes(chance.randbytes(4))
        case "write":
            clear_way(folder, name).write_bytes(chance.randbytes(4))
        case "folder":
            real_folder(folder, (folder / name).relative_to(folder))
        case "link":
            clear_way(folder, name).symlink_to(outside)
        case "mode" if (folder / name).is_file():
            (folder / name).chmod(0o751)
        case "remove":
            clear_way(folder, name)


@pytest.mark.parametrize("seed", range(5))
def test_any_changes_follow(tmp_path, seed):
    from agentm.evals.temporal.changes import Tracker, apply

    original, copy, outside = folders = [tmp_path / name for name in ("one", "two", "outside")]
    for folder in folders:
        folder.mkdir()
    chance, tracker = random.Random(seed), Tracker(original)
    for _ in range(40):
        for _ in range(chance.randint(1, 3)):
            change(original, chance, outside)
        apply(copy, [tracker.changes()])
        assert (contents(copy), contents(outside)) == (contents(original), {})
    assert tracker.changes() == b""


async def test_a_workspace_keeps_its_path_unless_a_live_attempt_has_it():
    async with fresh_workspace("trial") as first, fresh_workspace("trial") as second:
        assert first != second
    async with fresh_workspace("trial") as third:
        assert third == first
