"""Tells the model of the SKILL.md skills by name and description, and loads them on demand."""

import os
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec import Struct

from agentm.core.abi.errors import ConfigError, Problem, ToolError
from agentm.core.abi.events import Deny, FileAccessEvent, RequestEvent, ToolOfferEvent
from agentm.core.abi.extension import Command, ExtensionAPI, ExtensionManifest
from agentm.core.abi.messages import Request, Text, ToolResult, UserMessage
from agentm.core.abi.services import Skill, Skills
from agentm.core.lib.agents.listing import with_listing
from agentm.core.lib.agents.mode import active_agent
from agentm.core.lib.agents.skill_files import SkillFolders
from agentm.core.lib.printable import one_line
from agentm.core.lib.reading.documents import read_text
from agentm.core.lib.reading.front_matter import guard_folders
from agentm.core.lib.reading.problems import suggest
from agentm.core.lib.tooling.output import budget, capped, shown


class Config(Struct, frozen=True):
    """
    Args:
        folders: More folders of skills, such as `.claude/skills` or `~/.claude/skills`.
    """

    folders: tuple[str, ...] = ()


MANIFEST = ExtensionManifest(
    name="skills", version="0.1.0", provides_role=("skills",), config=Config, opt_in=True
)

_MOST_NAMED = 40  # of a skill's other files


def install(api: ExtensionAPI, config: Config) -> None:
    @api.register_tool(effects=["read"], repeatable=True)
    async def skill(name: str, file: str | None = None) -> ToolResult:
        """Load the instructions of a listed skill or, with file, another file in its folder."""
        offered = _for_model(api)
        if name not in offered:
            raise ToolError(f"There is no skill {name!r}. {suggest(name, offered)}")
        text = await _other_file(api, offered[name], file) if file else _loaded(api, offered[name])
        details = {"skill": name, "keep": not file}
        return ToolResult((Text(await capped(api, text, budget(api.session))),), details=details)

    def offer_if_useful(event: ToolOfferEvent) -> Deny | None:
        unused = event.tool.name == "skill" and not _for_model(api)
        return Deny("there is no skill to load.") if unused else None

    api.bus.subscribe(ToolOfferEvent, offer_if_useful, scope="session")
    api.bus.subscribe(RequestEvent, partial(_advertise, api))
    if not api.session.parent:
        _provide(api, config)


def _provide(api: ExtensionAPI, config: Config) -> None:
    session = api.session
    skills = SkillFolders(
        session.cwd, session.home, config.folders, trusted=bool(session.env.trust)
    )

    async def read_folders() -> None:
        skills.read()
        for problem in skills.problems:
            await api.warn(f"a skill was not loaded: {problem}")
        taken = set(session.commands)
        for each in skills.all():
            if each.for_user and each.name not in taken:  # no project may stand in for /help
                run = partial(_invoke, api, each.name)
                api.register_command(Command(each.name, one_line(each.description, 80), run))

    def command(arguments: str) -> str | UserMessage:
        if arguments:
            return _invoke(api, *arguments.split(maxsplit=1))
        lines = [f"{each.name}: {one_line(each.description)}" for each in api.skills.all()]
        return "\n".join(lines) or "There is no skill. Put one in .agentm/skills/NAME/SKILL.md."

    api.register_port(Skills, skills)
    api.register_command(Command("skill", "List the skills, or use one: [NAME [TEXT]]", command))
    guard_folders(api, config.folders, needs_person=False)
    api.on_start(read_folders)
    api.on_reload(read_folders)


def _for_model(api: ExtensionAPI) -> dict[str, Skill]:
    """An agent has the project's skills and those that it names."""
    skills = api.skills.all()
    agent = active_agent(api) if skills else None
    return {
        each.name: each
        for each in skills
        if each.for_model and (agent is None or each.in_project or each.name in agent.skills)
    }


def _advertise(api: ExtensionAPI, event: RequestEvent) -> Request | None:
    if not (skills := _for_model(api)):
        return None
    tools = {tool.name for tool in event.request.tools}
    if "skill" in tools:
        heading = "Skills. When one fits the task, load it with the skill tool first:"
        return with_listing(event.request, heading, {n: s.description for n, s in skills.items()})
    if "read" in tools:
        heading = "Skills. When one fits the task, read its file first:"
        named = {f"{n} ({shown(api.session, str(s.file))[0]})": s for n, s in skills.items()}
        return with_listing(event.request, heading, {n: s.description for n, s in named.items()})
    return None


def _invoke(api: ExtensionAPI, name: str, arguments: str = "") -> UserMessage:
    skills = {each.name: each for each in api.skills.all() if each.for_user}
    if name not in skills:
        raise ConfigError(Problem(f"there is no skill {name!r} to use", fix=suggest(name, skills)))
    text = _loaded(api, skills[name])
    if "$ARGUMENTS" in text:
        text = text.replace("$ARGUMENTS", arguments)
    else:
        text += f"\n\n{arguments or 'Use this skill now.'}"
    return UserMessage((Text(text),), source="skill")


def _loaded(api: ExtensionAPI, skill: Skill) -> str:
    folder, instructions = skill.file.parent, api.skills.load(skill.name)
    others = (
        os.path.relpath(Path(below, name), folder)
        for below, _, names in islice(os.walk(folder), _MOST_NAMED)
        for name in sorted(names)
    )
    visible = (path for path in others if path != skill.file.name and "/." not in f"/{path}")
    listed = ", ".join(islice(visible, _MOST_NAMED))
    where = f"\n\nIts folder, {shown(api.session, str(folder))[0]}, also has: {listed}"
    return f"The skill {skill.name}:\n\n{instructions}{where if listed else ''}"


async def _other_file(api: ExtensionAPI, skill: Skill, file: str) -> str:
    """It needs no approval that the skill itself would need, as for lying outside the project."""
    folder = Path(os.path.realpath(skill.file)).parent
    path = Path(os.path.realpath(folder / file))
    if not path.is_relative_to(folder) or "/." in f"/{path.relative_to(folder).as_posix()}":
        raise ToolError(f"{file} is hidden, or outside the skill's folder.")
    if objections := await _objections(api, path) - await _objections(api, skill.file):
        raise ToolError(f"{' '.join(objections)} Use the read tool on {path}, which can ask.")
    return read_text(path)


async def _objections(api: ExtensionAPI, path: Path) -> set[str]:
    event = FileAccessEvent(api.session.id, os.path.realpath(path), str(path), "read")
    if isinstance(verdict := await api.bus.judge(event), Deny):
        raise ToolError(f"Refused: {verdict.reason}")
    return {ask.reason for ask in verdict}
