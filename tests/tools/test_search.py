import os

import pytest

from support.command import write


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*", ".github/c.yml .gitignore a.py src/b.py src/deep/d.ts"),
        ("*.py", "a.py src/b.py"),
        ("**/*.{ts,yml}", ".github/c.yml src/deep/d.ts"),
        ("./src/*", "src/b.py"),
        ("src/", "src/b.py src/deep/d.ts"),
        ("src/**/*.{py,ts}", "src/b.py src/deep/d.ts"),
        ("!*.{py,ts}", ".github/c.yml .gitignore"),
    ],
)
@pytest.mark.parametrize("repository", [True, False])
async def test_find(use, project, glob, found, repository):
    for name in ["a.py", "src/b.py", ".github/c.yml", "src/deep/d.ts", "out/e.py", "gen.py"]:
        write(project / name, "")
    write(project / ".gitignore", "out\ngen.py\n")
    if repository:
        write(project / ".git/HEAD", "")
    assert (await use("find", pattern=glob)).text.split() == found.split()


async def test_grep_on_files_as_people_save_them(use, project):
    (project / "a").write_bytes(b"\xef\xbb\xbf-hit\r\nnext\r\n")
    (project / "b").write_bytes(b"\xf1-hit")
    (project / "binary").write_bytes(b"\0-hit")
    os.mkfifo(project / "fifo")
    result = await use("grep", pattern="-hit$", context=1)
    assert result.text == "a:1:-hit\na-2-next\nb:1:\ufffd-hit"
    assert "Not a regular" in (await use("grep", pattern="x", path="fifo")).text
    assert "unclosed group" in (await use("grep", pattern="(")).text


async def test_grep_is_bounded(use, project):
    write(project / "many", "hit\n" * 1_000_000)
    write(project / "long", "y" * 3_000_000)
    assert "Stopped after 1,000 lines" in (await use("grep", pattern="hit")).text
    assert len((await use("grep", pattern="y")).text) < 600
