"""`Agent`: a model, some tools and a conversation."""

import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from contextlib import aclosing
from typing import Any, Self, TypeVar, overload

from msgspec import structs

from agentm.core.abi.messages import AssistantMessage, ThinkingLevel, ToolResult, Usage, UserMessage
from agentm.core.abi.ports import Model
from agentm.core.abi.session_config import AtomLike
from agentm.sdk import background
from agentm.sdk.conversation import Conversation
from agentm.sdk.history import History, Turn
from agentm.sdk.relay import Relay
from agentm.sdk.results import Execution, StreamEvent, execution_of
from agentm.sdk.run import Approve, OnIteration, OnToolCall, Run
from agentm.sdk.setup import Setup, model_of, profile
from agentm.sdk.skills import load_skill
from agentm.sdk.tools import Tool, usable

T = TypeVar("T")
Prompt = str | UserMessage
Path = str | os.PathLike[str]


class Agent:
    """Configure it by keywords, or in a subclass that calls `super().__init__()` last.

    Whatever changes between runs applies from the next one, and the history stays.
    """

    system_description: str = ""
    model: Model | None = None
    approve: Approve | None = None
    tools: list[Tool]
    skills: list[dict[str, str]]
    _conversation: Conversation
    _setup: Setup = Setup()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """A subclass adds its tools before `__init__` here has run."""
        self = super().__new__(cls)
        self.tools, self.skills = list(map(usable, getattr(cls, "tools", ()))), []
        self._conversation = Conversation()
        return self

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        tools: Iterable[Tool | Callable[..., object]] = (),
        system: str | None = None,
        skills: Iterable[Path] = (),
        thinking: ThinkingLevel | None = None,
        approve: Approve | None = None,
        approval_tools: Iterable[str] = (),
        serialized_tools: Iterable[str] = (),
        scenario: str | None = None,
        extensions: Sequence[AtomLike] = (),
        cwd: Path = ".",
        trust: bool | None = None,
        persist: bool = False,
        resume: str | None = None,
    ) -> None:
        if model is not None:
            self.model = model_of(model)
        if system is not None:
            self.system_description = system
        if approve is not None:
            self.approve = approve
        self.add_tools(tools)
        self.load_system_skills(skills)
        self._conversation.resume = resume
        self._setup = Setup(
            thinking=thinking,
            approval_tools=tuple(sorted(_several(approval_tools))),
            serialized_tools=tuple(sorted(_several(serialized_tools))),
            scenario=scenario,
            extensions=tuple(_several(extensions)),
            cwd=os.path.abspath(cwd),
            trust=trust,
            persist=persist or resume is not None,
        )

    # Configuring

    def set_model(self, provider: str, model: str, **kwargs: Any) -> Model:
        """The keywords are a profile's, such as `api_key`. Others go into each request's body."""
        self.model = profile(provider, model, kwargs)
        return self.model

    def add_tool(self, tool: Tool | Callable[..., object]) -> Tool:
        made = usable(tool)
        if any(other.name == made.name for other in self.tools):
            raise ValueError(f"the agent already has a tool named {made.name!r}")
        self.tools.append(made)
        return made

    def add_tools(self, tools: Iterable[Tool | Callable[..., object]]) -> list[Tool]:
        return [self.add_tool(tool) for tool in tools]

    def load_system_skill(self, path: Path) -> dict[str, str]:
        """Put a skill's whole text in the system prompt."""
        self.skills.append(skill := load_skill(path))
        return skill

    def load_system_skills(self, paths: Iterable[Path]) -> list[dict[str, str]]:
        return [self.load_system_skill(path) for path in _several(paths)]

    # Looking

    @property
    def system_prompt(self) -> str:
        """The description and the skills. A scenario's own prompt goes before it."""
        default = "" if self._setup.scenario else "You are a helpful assistant."
        skills = (
            f"## Skill: {s['name']}\n{s['description']}\n\n{s['content']}" for s in self.skills
        )
        return "\n\n".join(filter(None, (self.system_description or default, *skills)))

    @property
    def chat_history(self) -> list[Turn]:
        """The system turn, then what the model sees. The next run takes up any edit of the rest."""
        conversation = self._conversation
        if conversation.resume and not conversation.session:
            background.wait(conversation.open(self._current_setup()))
        history = conversation.history = conversation.history or History()
        history.show(
            self.system_prompt, conversation.session.messages if conversation.session else ()
        )
        return history.turns

    @chat_history.setter
    def chat_history(self, turns: Iterable[Turn]) -> None:
        self.chat_history[:] = list(turns)

    @property
    def executions(self) -> list[Execution]:
        """Every call of a tool in this conversation, in the order that they ended."""
        records = self._records()
        calls = {c.id: c for r in records if isinstance(r, AssistantMessage) for c in r.calls}
        results = (r for r in records if isinstance(r, ToolResult) and r.call_id in calls)
        return [execution_of(calls[result.call_id], result) for result in results]

    @property
    def usage(self) -> Usage:
        """The tokens of the latest run."""
        return self._conversation.session.spent if self._conversation.session else Usage()

    @property
    def session_id(self) -> str | None:
        """What `resume=` takes. None until the first run."""
        session = self._conversation.session
        return session.id if session else self._conversation.resume

    # Running

    @overload
    def run(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
    ) -> str: ...
    @overload
    def run(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
        *,
        output: type[T],
    ) -> T: ...
    def run(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
        *,
        output: object = None,
    ) -> Any:
        """The answer, as text or as a validated `output`. Raises `RunError` if there is none."""
        run = self._run(prompt, max_iterations, on_tool_call, on_iteration, output=output)
        for _ in run.relay.serve(run.work):
            pass
        return run.answer()

    @overload
    async def arun(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
    ) -> str: ...
    @overload
    async def arun(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
        *,
        output: type[T],
    ) -> T: ...
    async def arun(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
        *,
        output: object = None,
    ) -> Any:
        """`run`, for async code."""
        run = self._run(prompt, max_iterations, on_tool_call, on_iteration, output=output)
        async for _ in run.relay.aserve(run.work):
            pass
        return run.answer()

    def stream(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
    ) -> Generator[StreamEvent, None, None]:
        """A run's events, up to `done` or a `RunError`. Leaving early cancels the run."""
        run = self._run(prompt, max_iterations, on_tool_call, on_iteration, streaming=True)
        yield from run.relay.serve(run.work)
        yield {"type": "done", "text": run.answer()}

    async def astream(
        self,
        prompt: Prompt,
        max_iterations: int | None = 10,
        on_tool_call: OnToolCall | None = None,
        on_iteration: OnIteration | None = None,
    ) -> AsyncGenerator[StreamEvent, None]:
        """`stream`, for async code."""
        run = self._run(prompt, max_iterations, on_tool_call, on_iteration, streaming=True)
        async with aclosing(run.relay.aserve(run.work)) as events:
            async for event in events:
                yield event
        yield {"type": "done", "text": run.answer()}

    def close(self) -> None:
        """End any run, and let go of servers and files. Another run would open them again."""
        background.wait(self._conversation.close())

    async def aclose(self) -> None:
        await background.run_on(background.event_loop(), self._conversation.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _records(self) -> list[object]:
        session = self._conversation.session
        return [entry.record for entry in session.entries] if session else []

    def _current_setup(self) -> Setup:
        tools = list(map(usable, self.tools))
        asking = (tool.name for tool in tools if tool.approval)
        return structs.replace(
            self._setup,
            model=model_of(self.model) if self.model else None,
            tools=tuple(tool.runnable for tool in tools),
            approval_tools=(*self._setup.approval_tools, *asking),
        )

    def _run(
        self,
        prompt: Prompt,
        max_iterations: int | None,
        on_tool_call: OnToolCall | None,
        on_iteration: OnIteration | None,
        **mode: Any,
    ) -> Run:
        return Run(
            conversation=self._conversation,
            setup=self._current_setup(),
            system=self.system_prompt,
            prompt=prompt,
            max_iterations=max_iterations,
            approve=self.approve,
            on_tool_call=on_tool_call,
            on_iteration=on_iteration,
            relay=Relay(),
            **mode,
        )


def _several(values: Iterable[T]) -> Iterable[T]:
    if isinstance(values, str):
        raise TypeError(f"expected a list, so write [{values!r}]")
    return values
