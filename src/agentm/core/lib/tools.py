"""Making a `Tool` from a function or a JSON Schema, and a result from what it returns."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Unpack

import msgspec
from msgspec import structs

from agentm.core.abi.errors import ToolError
from agentm.core.abi.messages import Image, Text, ToolResult
from agentm.core.abi.tool import Tool, ToolContext, ToolOptions
from agentm.core.lib.calling import in_thread
from agentm.core.lib.json import encode, plain
from agentm.core.lib.problems import suggest
from agentm.core.lib.schema import Schema, coerce
from agentm.core.lib.signatures import from_json, signature_of


def as_tool(function: Callable[..., object] | Tool, **options: Unpack[ToolOptions]) -> Tool:
    """A tool whose schema comes from a function's hints and docstring."""
    given: dict[str, Any] = dict(options)
    if isinstance(function, Tool):
        return Tool(**structs.asdict(function) | given) if given else function
    description, schema, struct, context_name = signature_of(function)

    def convert(arguments: Mapping[str, Any]) -> msgspec.Struct:
        return msgspec.convert(arguments, struct, dec_hook=from_json)

    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        for unknown in arguments.keys() - schema["properties"].keys():
            hint = suggest(unknown, schema["properties"])
            raise ToolError(f"there is no parameter {unknown!r}. {hint}")
        try:
            complete: dict[str, Any] = plain(convert(coerce(dict(arguments), schema)))
        except msgspec.ValidationError as error:
            raise ToolError(f"invalid arguments: {error}") from None
        return complete

    async def run(arguments: dict[str, Any], context: ToolContext) -> object:
        keywords = structs.asdict(convert(arguments))
        return await invoke(function, keywords | ({context_name: context} if context_name else {}))

    given = {"name": getattr(function, "__name__", ""), "description": description} | given
    return Tool(parameters=schema, validate=validate, run=run, **given)


def schema_tool(
    parameters: Schema,
    run: Callable[[dict[str, Any], ToolContext], Awaitable[object]],
    **options: Unpack[ToolOptions],
) -> Tool:
    """A tool whose arguments are described by a ready JSON Schema."""

    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        coerced: dict[str, Any] = coerce(dict(arguments), parameters)
        if mismatch := schema_mismatch(coerced, parameters):
            raise ToolError(f"invalid arguments: {mismatch}")
        return coerced

    given: dict[str, Any] = {"description": "", **options}
    return Tool(parameters=parameters, validate=validate, run=run, **given)


def schema_mismatch(value: Any, schema: Schema) -> str | None:
    """Why a value does not fit a JSON Schema, if it does not. Remote `$ref`s are not fetched."""
    from jsonschema import exceptions, validators
    from referencing import Registry

    validator = validators.validator_for(schema)(schema, registry=Registry())
    error = exceptions.best_match(validator.iter_errors(value))
    return f"{error.message[:500]} - at `{error.json_path}`" if error else None


async def invoke(function: Callable[..., object], keywords: Mapping[str, Any]) -> object:
    """Call a tool's function: on the event loop if it is async, else off it."""
    if inspect.iscoroutinefunction(function):
        return await function(**keywords)
    result = await in_thread(function, **keywords)
    return await result if inspect.isawaitable(result) else result


def as_result(value: Any) -> ToolResult:
    """Text and images stay as they are, and any other value becomes JSON."""
    match value:
        case ToolResult():
            return structs.replace(value, details=plain(value.details))
        case str():
            return ToolResult((Text(value),))
        case None:
            return ToolResult((Text("Done."),))
        case Text() | Image():
            return ToolResult((value,))
        case [_, *_] if all(isinstance(block, Text | Image) for block in value):
            return ToolResult(tuple(value))
    return ToolResult((Text(encode(value).decode()),))
