"""Judging a shell command by the rules. This loads only when there is a rule that needs it."""

import os
from collections.abc import Iterator, Sequence

from agentm.core.abi.events import Ask, Deny, FileAccessEvent, ToolCallEvent
from agentm.core.abi.extension import ExtensionAPI
from agentm.core.lib.guarding.command_rules import fits, may_run, read_command, surely_runs
from agentm.core.lib.guarding.guarded_paths import GuardedPaths
from agentm.core.lib.guarding.path_rules import fitting
from agentm.core.lib.guarding.rules import Rule, rule_book
from agentm.core.lib.guarding.shell_syntax import Word

_STREAMS = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_MOST_FOLDERS = 16


class ShellCall:
    def __init__(self, api: ExtensionAPI, call: ToolCallEvent) -> None:
        self._api, self._call, self._cwd = api, call, str(api.session.cwd)
        self._reading = read_command(str(call.arguments[call.tool.command]))
        self._book = rule_book(api)
        self._redirections = [
            r for r in self._reading.redirections if r.target.text not in _STREAMS
        ]
        self._folders, self._moves, self._lost = [self._cwd], False, False
        for words in self._reading.runs:
            if words[0].text in ("cd", "pushd", "popd"):
                self._move(words[-1] if words[1:] else Word("~"))

    def objections(self) -> Iterator[Deny | Ask]:
        """Those of the deny and ask rules. A deny rule that may be hiding takes a person."""
        runs, clear = self._reading.runs, self._reading.clear
        for rule in self._book.on_commands_of(self._call.name, "ask", "deny"):
            if any(surely_runs(rule.pattern, words) for words in runs):
                yield rule.objection()
            elif not clear or any(may_run(rule.pattern, words) for words in runs):
                yield _doubt(rule)
        if not (rules := [rule for rule in self._book.on_paths if rule.verdict != "allow"]):
            return
        hidden = not clear or any(self._lost or r.target.shape for r in self._redirections)
        touched = {
            rule
            for real, named, writes in self._files()
            for rule in fitting(self._book, self._cwd, real, named, writes=writes)
        }
        for rule in rules:
            if rule in touched:
                yield rule.objection()
            elif hidden:
                yield _doubt(rule)

    async def unallowed(self, paths: GuardedPaths) -> Deny | Ask | str:
        """Why the allow rules do not cover all of it, or what a gate has against its files."""
        script = self._reading.script
        if not script.understood:
            return "Its syntax is not understood."
        allowed = [rule.pattern for rule in self._book.on_commands_of(self._call.name, "allow")]
        for words in script.commands:
            if not any(fits(pattern, words) for pattern in allowed):
                return f"No rule allows `{words[0].text if words and not words[0].shape else '…'}`."
        if any(paths.is_secret(real, named) for real, named, _ in self._files()):
            return "It names a file that may hold secrets."
        for target, writes in self._redirections:
            if target.shape or (self._moves and not os.path.isabs(target.text)):
                return "It redirects to a file that only the shell can work out."
            for real, named in self._places(target.text):
                event = FileAccessEvent(
                    self._call.session, real, named, "write" if writes else "read"
                )
                if verdict := await self._api.bus.judge(event):
                    return verdict if isinstance(verdict, Deny) else _strictest(verdict)
                if writes and not self._may_write(real):
                    return f"No rule allows writing {target.text}."
        return ""

    def _may_write(self, path: str) -> bool:
        rules = fitting(self._book, self._cwd, path, path, writes=True)
        return any(rule.verdict == "allow" for rule in rules)

    def _move(self, folder: Word) -> None:
        """A `cd` may fail or be skipped, so every folder on the way stays possible."""
        self._moves = True
        if folder.shape or folder.text == "-" or len(self._folders) >= _MOST_FOLDERS:
            self._lost = True
        else:
            self._folders = list({*self._folders, *(real for real, _ in self._places(folder.text))})

    def _files(self) -> Iterator[tuple[str, str, bool]]:
        """The targets of redirections, and the arguments that name files, as if those were read."""
        for target, writes in self._redirections:
            yield from ((*place, writes) for place in self._places(target.text) if not target.shape)
        texts = {word.text for words in self._reading.runs for word in words[1:] if not word.shape}
        for text in texts | {text.partition("=")[2] for text in texts if "=" in text}:
            yield from ((*place, False) for place in self._places(text, existing=True))

    def _places(self, text: str, *, existing: bool = False) -> Iterator[tuple[str, str]]:
        # A tilde in quotes is a folder's name.
        for spelt in {text, os.path.expanduser(text)} if "\0" not in text else ():
            for path in {os.path.join(folder, spelt) for folder in self._folders}:
                if not existing or os.path.lexists(path):
                    yield os.path.realpath(path), os.path.normpath(path)


def _doubt(rule: Rule) -> Ask:
    reason = f"It is not plain enough to check against the {rule.verdict} rule {rule}."
    return Ask(reason, needs_person=rule.verdict == "deny")


def _strictest(asks: Sequence[Ask]) -> Ask:
    reasons = " ".join(ask.reason for ask in asks)
    return Ask(f"It redirects. {reasons}", needs_person=any(ask.needs_person for ask in asks))
