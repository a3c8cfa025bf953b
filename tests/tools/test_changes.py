import pytest

from agentm.core.abi.events import MutationEvent
from agentm.testing import call


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"x=1\r\n#\xf1\nend", "x=1", "x=2", b"x=2\r\n#\xf1\nend"),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "c\nd\ne", b"\xef\xbb\xbfc\r\nd\r\ne\r\n"),
        (b"a\r\n\r\nb\r\n", "\nb", "", b"a\r\n\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
        (b"aaa", "aa", "b", b"aaa"),
        (b"a\0", "a", "b", b"a\0"),
    ],
)
async def test_an_edit_changes_only_its_match(use, project, before, old, new, after):
    (project / "f").write_bytes(before)
    result = await use("edit", path="f", old_string=old, new_string=new)
    assert (project / "f").read_bytes() == after
    assert result.is_error == (before == after)


async def test_two_edits_in_a_turn_one_through_a_link(coder, project):
    (project / "f").write_text("\n" * 20 + "a b b\n")
    (project / "f").chmod(0o755)
    (project / "link").symlink_to("f")
    calls = [
        call("edit", path="f", old_string="a", new_string="A"),
        call("edit", path="link", old_string="b", new_string="B", replace_all=True),
        call("bash", command="test -x f -a -L link && tail -1 f"),
    ]
    session, mutations = await coder(script=[call("read", path="f"), calls, "done"]), []
    session.bus.subscribe(MutationEvent, mutations.append)
    *_, first, _, shell, _ = await session.prompt("go") and session.messages
    assert shell.text == "A B B\n"
    assert first.details["diff"].endswith("@@ -18,4 +18,4 @@\n \n \n \n-a b b\n+A b b\n")
    assert mutations[0].after == mutations[1].before


async def test_what_was_not_seen_is_not_overwritten_even_after_a_resume(coder, project):
    (project / "f").write_bytes(b"one\r\n")
    session, write = await coder(), {"path": "f", "content": "mine\n"}
    assert "Read it before" in (await session.call_tool("write", write)).text
    await session.call_tool("read", {"path": "f"})
    await session.shutdown()
    (project / "f").write_bytes(b"two\r\n")
    session = await coder(resume=session.id)
    assert "Read it again" in (await session.call_tool("write", write)).text
    await session.call_tool("read", {"path": "f"})
    await session.call_tool("write", write)
    assert (project / "f").read_bytes() == b"mine\r\n"
