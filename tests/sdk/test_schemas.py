import enum
import functools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest

from agentm import Tool, ToolError, tool


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: Annotated[int, "Across"]
    y: int = 0


class Options(TypedDict):
    deep: bool


class Tree(msgspec.Struct):
    children: list["Tree"] = []


class Node(pydantic.BaseModel):
    size: int = pydantic.Field(alias="Size")
    next: "Node | None" = None

    @pydantic.field_validator("size")
    @classmethod
    def double(cls, size):
        return size * 2


def taking(hint):
    def function(value: hint):
        """Takes one."""
        return value

    return tool(function)


@pytest.mark.parametrize(
    ("hint", "sent", "received", "wrong"),
    [
        (int | None, None, None, "a"),
        (Literal["a", "b"], "a", "a", "c"),
        (Colour, "red", Colour.RED, "RED"),
        (dict[str, set[int]], {"a": [1]}, {"a": {1}}, {"a": ["x"]}),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (Path, "a/b", Path("a/b"), 1),
        (list[Point], [{"x": 1}], [Point(1)], [{}]),
        (Options, {"deep": True}, {"deep": True}, {}),
        (Tree, {"children": [{}]}, Tree([Tree()]), {"children": [1]}),
        (Node | None, {"Size": 1, "next": {"Size": 2}}, Node(Size=1, next={"Size": 2}), {}),
        (list[Annotated[int, pydantic.Field(ge=1)]], [1], [1], [0]),
        (Annotated[str, msgspec.Meta(max_length=1), "One letter"] | None, "a", "a", "ab"),
    ],
)
def test_the_schema_and_the_check_agree(hint, sent, received, wrong):
    made = taking(hint)
    schema = jsonschema.Draft202012Validator(made.parameters)
    assert schema.is_valid({"value": sent}) and not schema.is_valid({"value": wrong})
    assert made.run({"value": sent}) == received
    with pytest.raises(ToolError, match="invalid arguments"):
        made.run({"value": wrong})


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    a (int): The first\n        one.",
        ":param a: The first one.",
        "Parameters\n----------\na : int\n    The first one.\n\nReturns\n-------\nint\n    It.",
    ],
)
def test_descriptions(section):
    def function(a: int, b: Annotated[int, "The second."] | None = None, *, c: Point): ...

    function.__doc__ = f"Does\nit.\n\n{section}"
    made = tool(function)
    properties = made.parameters["properties"]
    assert (made.description, made.parameters["required"]) == ("Does it.", ["a", "c"])
    assert properties["a"] == {"type": "integer", "description": "The first one."}
    assert properties["b"] == {"type": "integer", "description": "The second."}
    assert properties["c"]["properties"]["x"]["description"] == "Across"


@pytest.mark.parametrize("hint", [Callable[[], int], list[Exception], "Missing", Point | Tree])
def test_a_type_with_no_schema_is_an_error_at_once(hint):
    with pytest.raises(TypeError, match="tool function"):
        taking(hint)


def test_postponed_hints_find_local_types_and_are_never_stale():
    def make(kind):
        Local = kind  # noqa: N806

        @tool
        def function(value: "list[Local]") -> "NotImported":  # noqa: F821
            """Takes one."""

        return function.parameters["properties"]["value"]["items"]

    assert [make(int), make(str)] == [{"type": "integer"}, {"type": "string"}]


def test_functions_of_one_code_keep_their_own_defaults_and_signatures():
    class Opaque:
        def __repr__(self):
            return "1"

    def make(default):
        def function(value: Any = default):
            """Returns it."""
            return value

        return tool(function)

    for default in (1, True, 1.0, "1", Opaque(), Opaque(), None, Colour.RED):
        assert make(default).run({}) is default
    assert make(True).parameters["properties"]["value"]["default"] is True

    def wrap(inner):
        return tool(name="f")(functools.wraps(inner)(lambda **keywords: inner(**keywords)))

    assert [list(wrap(f).parameters["properties"]) for f in (lambda a: 1, lambda b: 2)] == [
        ["a"],
        ["b"],
    ]


def test_no_call_sees_what_another_left_in_a_default():
    @tool
    def remember(item: int, seen: list[int] = []):  # noqa: B006
        seen.append(item)
        return seen

    assert [remember.run({"item": n}) for n in (1, 2)] == [[1], [2]]


def test_what_is_not_offered_cannot_be_set():
    def query(text: str, key: str = "", write: bool = False):
        return text, key, write

    fixed = tool(functools.partial(query, key="secret"))
    by_hand = Tool("q", "Asks.", {"type": "object", "properties": {"text": {}}}, query)
    assert "secret" not in str(fixed.to_openai()) and fixed.to_anthropic()["name"] == "query"
    assert fixed.run({"text": "a", "write": True}) == ("a", "secret", True)
    for made in (fixed, by_hand):
        with pytest.raises(ToolError, match="no parameter 'key'"):
            made.run({"text": "a", "key": "mine"})


def test_pydantic_is_not_imported_for_those_without_it():
    program = (
        "import sys, agentm; agentm.tool(name='f')(lambda a=1: a).run({}); print(*sys.modules)"
    )
    assert b"pydantic" not in subprocess.check_output([sys.executable, "-c", program])
