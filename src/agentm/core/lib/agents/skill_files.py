"""Finding and reading skills: folders with a SKILL.md, in the open Agent Skills format."""

from collections.abc import Sequence
from pathlib import Path

from agentm.core.abi.errors import ConfigError, Problem, ToolError
from agentm.core.abi.services import Skill
from agentm.core.lib.reading.documents import read_text
from agentm.core.lib.reading.front_matter import Folder, folders, parse_front_matter
from agentm.core.lib.reading.problems import collecting, suggest

PROJECT_FOLDERS = (".agentm/skills", ".agents/skills")
_FILE_NAMES = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")


class SkillFolders:
    """Implements `Skills`. A root session reads the folders, and its children share the result."""

    def __init__(
        self, cwd: Path, home: Path, more: Sequence[str] = (), *, trusted: bool = False
    ) -> None:
        own = [home / "skills", Path("~/.agents/skills").expanduser()]
        self._folders = folders(cwd, [*PROJECT_FOLDERS, *more], own, trusted=trusted)
        self._found: dict[str, tuple[Skill, Folder]] = {}
        self.problems: list[Problem] = []

    def read(self) -> None:
        self._found, self.problems = {}, []
        for folder in self._folders:
            with collecting(self.problems):
                for entry in folder.entries():
                    with collecting(self.problems):
                        self._add(folder, entry)

    def all(self) -> Sequence[Skill]:
        return [skill for skill, _ in self._found.values()]

    def load(self, name: str) -> str:
        if name not in self._found:
            raise ToolError(f"There is no skill {name!r}. {suggest(name, self._found)}".strip())
        skill, folder = self._found[name]
        try:
            return parse_front_matter(folder.read(skill.file), str(skill.file)).body
        except ConfigError as error:
            raise ToolError(str(error)) from None

    def _add(self, folder: Folder, entry: Path) -> None:
        try:
            file = next((entry / name for name in _FILE_NAMES if (entry / name).exists()), None)
        except OSError as error:
            raise ConfigError(Problem(f"cannot be read: {error.strerror}", str(entry))) from None
        if file:
            skill = parse_skill(folder.read(file), file, in_project=folder.in_project)
            first, its_folder = self._found.setdefault(skill.name, (skill, folder))
            if first is not skill and its_folder is folder:
                message = f"{first.file} has the name {skill.name!r} too, and is the one in use"
                raise ConfigError(Problem(message, str(file)))


def parse_skill(text: str, file: Path, *, in_project: bool = False) -> Skill:
    """Fields that would grant something, such as `allowed-tools`, have no effect."""
    matter = parse_front_matter(text, str(file))
    return Skill(
        matter.name(default=file.absolute().parent.name),
        " ".join(matter.text("description", required=True).split()),
        file,
        in_project,
        for_model=not matter.flag("disablemodelinvocation", False),
        for_user=matter.flag("userinvocable", True),
    )


def skill_problems(cwd: Path, home: Path, file: Path | None = None) -> list[Problem]:
    """All that is wrong with one SKILL.md, or with those in the standard folders."""
    problems: list[Problem] = []
    if file:
        with collecting(problems):
            parse_skill(read_text(file), file)
        return problems
    skills = SkillFolders(cwd, home, trusted=True)
    skills.read()
    return skills.problems
