"""One session that an editor has open: its prompts, and its questions to the user."""

import os
from collections.abc import Sequence
from typing import Literal

from acp import Client, RequestError, schema
from msgspec import structs

from agentm.acp.content import described, verbatim
from agentm.acp.updates import Updates
from agentm.core.abi.events import Ask, Deny, EntryEvent, ToolCallEvent
from agentm.core.abi.messages import UserMessage
from agentm.core.abi.ports import Question
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.lib.guarding.approving import EXPLAIN, NO, YES, Children, approver_for
from agentm.core.runtime.session import AgentSession
from agentm.terminal.gauge import Gauge

FAILED = -32603

_STOP_REASONS: dict[str, schema.StopReason] = {
    "interrupted": "cancelled",
    "length": "max_tokens",
    "limit": "max_turn_requests",
    "refusal": "refusal",
}

OptionKind = Literal["allow_once", "allow_always", "reject_once"]


class Conversation:
    def __init__(self, client: Client, config: AgentSessionConfig, *, yes: bool) -> None:
        self._client = client
        children = Children()
        self._approver = approver_for(self._ask_about_call, yes=yes, children=children)
        self.session = AgentSession(structs.replace(config, user=self._ask, approver=self._approve))
        self.session.bus.subscribe(EntryEvent, children.hear, scope="tree")
        self.updates = Updates(client, self.session)
        self._gauge = Gauge(self.session)
        self._commands: dict[str, str] = {}

    async def begin(self) -> None:
        """Once the editor knows the session."""
        self.updates.begin()
        commands = {name: command.description for name, command in self.session.commands.items()}
        if commands != self._commands:
            self._commands = commands
            takes_text = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=""))
            listed = [
                schema.AvailableCommand(name=name, description=about, input=takes_text)
                for name, about in commands.items()
            ]
            await self.updates.send(
                schema.AvailableCommandsUpdate(
                    session_update="available_commands_update", available_commands=listed
                )
            )

    async def prompt(self, message: UserMessage) -> schema.StopReason:
        self.updates.begin()
        result = await self.session.prompt(message)
        if result.text and (result.reason == "answered" or result.output is not None):
            await self.updates.remark(result.text)
        elif result.reason == "limit":
            await self.updates.remark(result.detail)
        await self.begin()
        await self._report_usage()
        if result.failed and result.reason not in _STOP_REASONS:
            raise RequestError(FAILED, result.detail or result.reason)
        return _STOP_REASONS.get(result.reason, "end_turn")

    async def _report_usage(self) -> None:
        await (gauge := self._gauge).update()
        if gauge.window:
            cost = None if gauge.cost is None else schema.Cost(amount=gauge.cost, currency="USD")
            await self.updates.send(
                schema.UsageUpdate(
                    session_update="usage_update", used=gauge.context, size=gauge.window, cost=cost
                )
            )

    async def _approve(self, call: ToolCallEvent, asks: Sequence[Ask]) -> bool | Deny:
        assert self._approver  # since there is a user
        self._call = call  # the kernel asks about one call at a time
        return await self._approver(call, asks)

    async def _ask_about_call(self, question: Question) -> str | None:
        call = self._call
        fields = described(call.name, call.arguments, call.tool, self.session.cwd)
        about = schema.ToolCallUpdate(
            tool_call_id=self.updates.call_id(call.session, call.call_id),
            content=[verbatim(question.text), verbatim(question.detail)],
            **fields,
        )
        kinds: dict[str, OptionKind] = {
            choice: "allow_once"
            if choice == YES
            else "reject_once"
            if choice == NO
            else "allow_always"
            for choice in question.choices
            if choice != EXPLAIN
        }
        return await self._choose(about, kinds)

    async def _ask(self, question: Question) -> str | None:
        """The stable protocol can only put choices, and only as a request for permission."""
        if not question.choices:
            await self.updates.remark(
                f"This needs a typed answer, so it was declined:\n{question.text}"
            )
            return None
        call_id = f"question_{os.urandom(8).hex()}"
        detail = [verbatim(question.detail)] if question.detail else []
        about = schema.ToolCallUpdate(tool_call_id=call_id, title=question.text, content=[*detail])
        await self.updates.send(
            schema.ToolCallStart(
                session_update="tool_call", tool_call_id=call_id, title=question.text
            )
        )
        kinds: dict[str, OptionKind] = dict.fromkeys(question.choices, "allow_once")
        kinds.setdefault("Cancel", "reject_once")
        try:
            answer = await self._choose(about, kinds)
        finally:
            await self.updates.progress(call_id, status="completed")
        return answer if answer in question.choices else None

    async def _choose(
        self, about: schema.ToolCallUpdate, kinds: dict[str, OptionKind]
    ) -> str | None:
        options = [
            schema.PermissionOption(option_id=choice, name=choice, kind=kind)
            for choice, kind in kinds.items()
        ]
        outcome = (await self._client.request_permission(self.session.id, about, options)).outcome
        return outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
