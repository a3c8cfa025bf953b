"""Reading a function's hints and docstring as the parameters of a tool."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from agentm.core.abi.tool import ToolContext
from agentm.core.lib.schema import Schema, compact

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises|Yields):\s*$|^:\w", re.M)
_PARAMETER = re.compile(
    r"^(?P<indent>[ \t]*)(?::param (?:\S+ )?|(?<=[ \t]))(?P<name>\w+)(?: \(.*?\))?:"
    r"(?P<text>.*(?:\n(?P=indent)[ \t]+.*)*)",
    re.M,
)


class Signature(NamedTuple):
    description: str
    schema: Schema
    arguments: type[msgspec.Struct]  # one field for each parameter that the model fills
    context: str | None  # the parameter that takes the ToolContext


_known: dict[object, Signature] = {}
_MOST_KNOWN = 4096


def signature_of(function: Callable[..., object]) -> Signature:
    """Cached by code and not by function, since each session's `install` makes new closures."""
    plain: Any = inspect.unwrap(getattr(function, "__func__", function))
    try:
        defaults = repr((plain.__defaults__, plain.__kwdefaults__))  # 1 and True hash alike
        hints = tuple(plain.__annotations__.items())
        key = (plain.__code__, id(plain.__globals__), inspect.ismethod(function), defaults, hints)
        if known := _known.get((key, function.__doc__)):
            return known
    except (AttributeError, TypeError):
        return _read(function)  # a callable object, or a hint that cannot be hashed
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    return _known.setdefault((key, function.__doc__), _read(function))


def from_json(kind: type, value: object) -> object:
    """Build the types that msgspec does not know."""
    if issubclass(kind, Path) and isinstance(value, str):
        return kind(value)
    raise TypeError(f"Expected `{kind.__name__}`")


def _schema_for(kind: type) -> Schema:
    if issubclass(kind, Path):
        return {"type": "string"}
    raise TypeError(f"{kind.__name__} has no JSON Schema")


def _read(function: Callable[..., object]) -> Signature:
    name = getattr(function, "__name__", type(function).__name__)
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    fields, context = [], None
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"tool {name}: a model cannot fill `{parameter}`; name each parameter")
        if hint is ToolContext:
            context = parameter.name
            continue
        if note := next((m for m in getattr(hint, "__metadata__", ()) if isinstance(m, str)), None):
            notes[parameter.name] = note
        fields.append((parameter.name, hint, _field(parameter.default)))
    try:
        arguments = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
        schema = compact(msgspec.json.schema(arguments, schema_hook=_schema_for))
    except TypeError as error:
        raise TypeError(f"tool {name}: {error}") from None
    del schema["additionalProperties"]  # still enforced, but it costs tokens in every request
    for field, described in schema["properties"].items():
        _shorten_optional(described)
        if field in notes:
            described["description"] = notes[field]
    return Signature(description, schema, arguments, context)


def _field(default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return msgspec.field()
    if isinstance(default, list | dict | set):
        return msgspec.field(default_factory=default.copy)
    return msgspec.field(default=default)


def _shorten_optional(schema: Schema) -> None:
    """`x: int | None = None` is, to a model, an integer that it may leave out."""
    if schema.get("default", ...) is None:
        del schema["default"]
        options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
        if len(options) == 1:
            del schema["anyOf"]
            schema.update(options[0])


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and the note on each parameter in Google or Sphinx style."""
    section = _SECTION.search(docstring)
    end = section.start() if section else len(docstring)
    notes = {m["name"]: " ".join(m["text"].split()) for m in _PARAMETER.finditer(docstring, end)}
    paragraphs = docstring[:end].strip()
    return re.sub(r"(?<=\S)\n(?=\w)", " ", paragraphs), notes
