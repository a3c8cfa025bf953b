"""What an `Agent` asks of its session, and the stack of atoms that follows from it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from agentm.core.abi.errors import ConfigError, Problem
from agentm.core.abi.events import RequestEvent
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.abi.messages import Request, ThinkingLevel
from agentm.core.abi.ports import Model, SessionManager
from agentm.core.abi.session_config import AgentSessionConfig, AtomLike, AtomSpec, Origin, Plan
from agentm.core.abi.tool import Tool
from agentm.core.lib.models.services import ALIASES, SERVICES
from agentm.core.lib.reading.configs import typed
from agentm.core.lib.reading.problems import nearest, suggest
from agentm.core.runtime.log import InMemorySessionManager
from agentm.core.runtime.session import AgentSession
from agentm.extensions.loader import compile_plan
from agentm.extensions.places import BUILTIN

_BLANK_PROMPT = {"text": "", "context_files": False, "surroundings": False}


class Setup(Struct, frozen=True, kw_only=True):
    """A session is opened again, with the same log, when any of this changes."""

    model: Model | None = None
    thinking: ThinkingLevel | None = None
    tools: tuple[Tool, ...] = ()
    approval_tools: tuple[str, ...] = ()
    serialized_tools: tuple[str, ...] = ()
    scenario: str | None = None
    extensions: tuple[AtomLike, ...] = ()
    cwd: str = "."
    trust: bool | None = None
    persist: bool = False
    resume: str | None = None  # the stored session to begin from
    reset_atoms: bool = False
    specialists: tuple["Setup", ...] = ()  # at any depth
    commands: bool = False  # input that starts with "/" is a command

    def config(self, system: Callable[[], str], store: SessionManager) -> AgentSessionConfig:
        atoms = [self._own_atom(system, store), *self.extensions]
        if self.approval_tools or self.serialized_tools:
            rules = {"approval": self.approval_tools, "serialized": self.serialized_tools}
            # They follow the tools, which the program gives anew each time.
            atoms.append(AtomSpec(f"{BUILTIN}.tool_rules", rules, Origin("Agent"), once=True))
        return AgentSessionConfig(
            cwd=self.cwd,
            scenario=self.scenario,
            extensions=() if self.scenario else (*self._without_scenario(), *atoms),
            extra_extensions=atoms if self.scenario else (),
            model=name_of(self.model) if self.model else None,
            thinking=self.thinking,
            persist=self.persist,
            trust=self.trust,
            reset_atoms=self.reset_atoms,
        )

    def plan(self, config: AgentSessionConfig) -> Plan:
        plan = compile_plan(config)
        if self.persist:
            return plan
        # A scenario's tracing writes files. One among `extensions` was asked for.
        return plan.amended(
            lambda atoms: (
                atom
                for atom in atoms
                if not (atom.manifest.name == "observability" and atom.spec.origin.line)
            )
        )

    async def tool_names(self) -> list[str]:
        """Those that are known before a start, and so not an MCP server's."""
        if self.scenario or self.extensions:
            config = self.config(str, InMemorySessionManager())
            with suppress(ConfigError):  # it is raised when the agent runs
                await (dry := AgentSession(config)).install(self.plan(config))
                return list(dry.tools)
        return [tool.name for tool in self.tools]

    def _without_scenario(self) -> list[AtomLike]:
        names = ["reply_check", "compaction", *(["observability"] if self.persist else [])]
        return [(f"{BUILTIN}.system_prompt", _BLANK_PROMPT), *(f"{BUILTIN}.{n}" for n in names)]

    def _own_atom(self, system: Callable[[], str], store: SessionManager) -> AtomLike:
        def add_instructions(event: RequestEvent) -> Request:
            text = "\n\n".join(filter(None, (event.request.system, system())))
            return structs.replace(event.request, system=text)

        def install(api: ExtensionAPI, config: object) -> None:
            for tool in self.tools:
                api.register_tool(tool)
            if api.session.parent:
                return
            api.bus.subscribe(RequestEvent, add_instructions)
            if not self.persist:
                api.register_port(SessionManager, store)
            if self.model and self.model != model_of(name_of(self.model)):
                api.register_model(self.model)

        # Holding the parser's role, and parsing nothing, makes "/etc is full" a prompt like any.
        roles = () if self.commands or self.scenario else ("command_parser",)
        return _Atom(ExtensionManifest("agent", "0.1.0", provides_role=roles), install)


class _Atom(Struct, frozen=True):
    MANIFEST: ExtensionManifest
    install: Callable[[ExtensionAPI, object], None]


def model_of(name: str | Model) -> Model:
    """A name with no `/` is a profile or a bare id, whose provider the session looks up."""
    if isinstance(name, Model):
        return name
    provider, slash, model = name.partition("/")
    return Model(provider=provider, model=model) if slash else Model(provider="", model=name)


def name_of(model: Model) -> str:
    return f"{model.provider}/{model.model}" if model.provider else model.model


def profile(provider: str, model: str, settings: dict[str, Any]) -> Model:
    """Settings that no profile has, such as `temperature`, go into the body of each request."""
    if provider.lower() not in (known := (*SERVICES, *ALIASES, "embedded")):
        fix = suggest(provider, known) or f"Choose from: {', '.join(SERVICES)}, embedded."
        raise ConfigError(Problem(f"there is no provider {provider!r}", fix=fix))
    fields = Model.__struct_fields__
    # A near miss stays, to be refused: a misspelt base_url would send the prompt elsewhere.
    own = {k: v for k, v in settings.items() if k in fields or nearest(k, fields, cutoff=0.8)}
    body = {key: value for key, value in settings.items() if key not in own}
    own |= {"provider": provider, "model": model, "extra_body": own.get("extra_body", {}) | body}
    return typed(own, Model, Origin(), "set_model")
