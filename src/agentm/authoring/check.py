"""Finding every problem of a stack at once."""

import ast
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import structs

from agentm.authoring.dry import dry_session, installed, read_files, tier_of
from agentm.core.abi.errors import AtomError, ConfigError, Problem, UntrustedError
from agentm.core.abi.session_config import AgentSessionConfig, AtomSpec, Origin
from agentm.core.lib.agent_files import agent_problems
from agentm.core.lib.documents import read_text
from agentm.core.lib.problems import nearest, suggest
from agentm.core.lib.skill_files import skill_problems
from agentm.core.runtime.api import AtomAPI
from agentm.core.runtime.loop import build_request
from agentm.core.runtime.session import AgentSession
from agentm.extensions.loader import places_of
from agentm.extensions.validate import line_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


async def check_target(target: str | None, config: AgentSessionConfig) -> list[Problem]:
    """An atom is checked on top of the config's stack. No target means the whole project."""
    places = places_of(config.cwd, config.trust)
    cwd, home = places.env.project, places.home
    if target and target.lower().endswith(".md"):
        file = (cwd / target).resolve()
        return (skill_problems if file.name.lower() == "skill.md" else agent_problems)(
            cwd, home, file
        )
    if target and target.endswith(".py"):
        atom = AtomSpec(cwd / target, origin=Origin("check"))
        return await check_stack(
            structs.replace(config, extra_extensions=[*config.extra_extensions, atom])
        )
    own = (found.name for found in places.scenarios() if found.tier == "project")
    names = [target] if target else dict.fromkeys((config.scenario, *own))
    problems = [
        p for name in names for p in await check_stack(structs.replace(config, scenario=name))
    ]
    in_files = [*agent_problems(cwd, home), *skill_problems(cwd, home)]
    warned = tuple(map(str, in_files))  # an atom that reads those files warns of the same
    return list(
        dict.fromkeys([*(p for p in problems if not p.message.endswith(warned)), *in_files])
    )


async def check_stack(config: AgentSessionConfig) -> list[Problem]:
    try:
        async with dry_session(config) as (session, problems):
            whole = not problems  # or else a tool may be missing only because its atom is
            problems += await read_files(session)
            problems += _accidental_overrides(session)
            if whole:
                problems += [p for p in session.stack.missing_tools() if "mcp__" not in p.message]
            for api in installed(session):
                if tier_of(api.atom, session.plan) not in ("builtin", "contrib", "scenario"):
                    problems += _handler_problems(api, session if whole else None)
            if not problems:
                await build_request(session)
    except UntrustedError:
        raise
    except ConfigError as error:
        return list(error.problems)
    except AtomError as error:
        return [Problem(str(error))]
    return list(dict.fromkeys(problems))


def _accidental_overrides(session: AgentSession) -> Iterator[Problem]:
    owners: dict[str, AtomAPI] = {}
    for api in installed(session):
        for kind, name, tool in api.registrations:
            if kind != "tool":
                continue
            first, owners[name] = owners.get(name), api
            stacked = first is not api and first and first.atom.install is api.atom.install
            if first and not stacked and not tool.replaces:
                message = f"the tool {name!r} is already registered by {first.atom.manifest.name}"
                fix = "Rename it, or register it with replaces=True."
                line = line_of(f"def {name}(", api.atom.file)
                yield Problem(message, api.atom.file, line, fix)


def _handler_problems(api: AtomAPI, session: AgentSession | None) -> Iterator[Problem]:
    """Slips that would show only when an event comes, or never: read from the handlers' source."""
    hooks = [(key, value.handler) for kind, key, value in api.registrations if kind == "hook"]
    if not hooks or not api.atom.file:
        return
    nodes = ast.walk(ast.parse(read_text(Path(api.atom.file))))
    functions = {_first_line(node): node for node in nodes if isinstance(node, _Function)}
    for event, handler in hooks:
        code = handler.__code__ if inspect.isfunction(handler) else None
        function = code and code.co_filename == api.atom.file and functions.get(code.co_firstlineno)
        if function and function.args.args and not event.__subclasses__():
            for line, message, fix in _slips(function, event, session):
                yield Problem(message, api.atom.file, line, fix)


def _slips(
    function: _Function, event: Any, session: AgentSession | None
) -> Iterator[tuple[int, str, str]]:
    parameter = function.args.args[0].arg
    for node in ast.walk(function):
        match node:
            case ast.Attribute(ast.Name(name), field) if name == parameter:
                if not hasattr(event, field):
                    message = f"{event.__name__} has no {field!r}"
                    yield node.lineno, message, suggest(field, event.__struct_fields__)
            case ast.Compare(subject, _, [other]) if session and _is_tool_name(subject, parameter):
                for tool in _strings(other):
                    if tool not in session.tools and (near := nearest(tool, session.tools, 0.7)):
                        yield node.lineno, f"there is no tool {tool!r}", f"Did you mean {near!r}?"


def _is_tool_name(node: ast.expr, event: str) -> bool:
    names = (f"{event}.{path}" for path in ("name", "tool.name", "call.name"))
    return ast.unparse(node) in names


def _strings(node: ast.expr) -> list[str]:
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return [i.value for i in items if isinstance(i, ast.Constant) and isinstance(i.value, str)]


def _first_line(function: _Function) -> int:
    return min(node.lineno for node in (function, *getattr(function, "decorator_list", ())))
