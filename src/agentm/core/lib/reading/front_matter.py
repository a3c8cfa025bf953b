"""Markdown files with a YAML header, as agents and skills are written, and where they are kept."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agentm.core.abi.errors import ConfigError, Problem
from agentm.core.abi.events import Ask, FileAccessEvent
from agentm.core.abi.extension import ExtensionAPI
from agentm.core.lib.json import encode
from agentm.core.lib.reading.documents import parse_yaml, pasting_fix, read_text

MOST_FILES = 5_000  # in one folder
MOST_IN_HEADER = 50_000  # characters
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"

# People write these as prose, with colons and brackets that YAML would take for its own.
_PROSE = r"(?im)^((?:description|argument[-_]hint|when[-_]to[-_]use|compatibility) *:)( .*)$"


class FrontMatter(NamedTuple):
    file: str
    values: dict[str, Any]  # by key in lower case, without - and _
    lines: dict[str, int]
    written: dict[str, str]  # each key as it was spelt
    header: str
    body: str

    def problem(self, key: str, message: str, fix: str = "") -> Problem:
        return Problem(message, self.file, self.lines.get(key, 1), fix)

    def text(self, key: str, *, required: bool = False) -> str:
        value = self.values.get(key)
        if not isinstance(value, str | None):
            fix = "Put the value in quotes."
            raise ConfigError(self.problem(key, f"{self.written[key]} must be text", fix))
        if required and not (value or "").strip():
            fix = f"Add a line `{key}: ...` between the two lines of ---."
            raise ConfigError(self.problem(key, f"the {key} is missing", fix))
        return (value or "").strip()

    def flag(self, key: str, default: bool) -> bool:
        word = str(default if self.values.get(key) is None else self.values[key]).lower()
        if word not in ("true", "false"):
            raise ConfigError(self.problem(key, f"{self.written[key]} must be true or false"))
        return word == "true"

    def name(self, default: str = "") -> str:
        name = as_name(self.text("name", required=not default) or default)
        if not re.fullmatch(NAME, name):
            fix = "Use up to 64 letters, digits, -, _ and dots, as in code-reviewer."
            raise ConfigError(self.problem("name", f"{name[:80]!r} cannot be a name", fix))
        return name


def parse_front_matter(text: str, file: str) -> FrontMatter:
    """Raises `ConfigError`: a header that cannot be read is never taken for an empty one."""
    from frontmatter.default_handlers import YAMLHandler

    text, handler = text.removeprefix("\ufeff").replace("\r\n", "\n"), YAMLHandler()
    fix = "Begin the file with a line of ---, then `name:` and `description:`, then --- again."
    if not handler.detect(text.lstrip()):
        raise ConfigError(Problem("there is no front matter", file, 1, fix))
    try:
        header, body = handler.split(text.lstrip())
    except ValueError:
        raise ConfigError(Problem("the front matter has no closing ---", file, 1, fix)) from None
    if len(header) > MOST_IN_HEADER:
        message = f"the front matter is over the limit of {MOST_IN_HEADER:,} characters"
        raise ConfigError(Problem(message, file, 1))
    header = "\n" * text.count("\n", 0, text.index(header)) + header  # keeps the lines' numbers
    try:
        document = parse_yaml(header, file)
    except ConfigError:
        document = parse_yaml(re.sub(_PROSE, _quoted, header), file)
    if not isinstance(document.value, dict):
        fix = pasting_fix(header) or fix
        raise ConfigError(Problem("the front matter must be `key: value` lines", file, 2, fix))
    values, lines, written = {}, {}, {}
    for spelt, value in document.value.items():
        key, line = plain_key(str(spelt)), document.lines.get((str(spelt),), 1)
        if key in values:
            raise ConfigError(Problem(f"the key {spelt!r} appears twice", file, line))
        values[key], lines[key], written[key] = value, line, str(spelt)
    return FrontMatter(file, values, lines, written, header, body.strip())


def as_name(written: str) -> str:
    """`Code Reviewer` goes by code-reviewer."""
    return "-".join(written.lower().split()) if " " in written else written


def plain_key(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "")


def _quoted(line: re.Match[str]) -> str:
    if re.fullmatch(r""" *([|>][-+\d]*|".*"|'.*')? *""", line[2]):
        return line[0]
    return f"{line[1]} {encode(line[2].strip()).decode()}"


class Folder(NamedTuple):
    path: Path
    in_project: bool
    bound: Path | None = None  # which no link may lead out of

    def entries(self) -> list[Path]:
        """What is in it and not hidden. Raises `ConfigError`."""
        try:
            names = sorted(name for name in os.listdir(self.path) if not name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            message = f"cannot be read: {error.strerror}"
            raise ConfigError(Problem(message, str(self.path))) from None
        if len(names) > MOST_FILES:
            message = f"the folder is over the limit of {MOST_FILES:,} files"
            raise ConfigError(Problem(message, str(self.path)))
        return [self.path / name for name in names]

    def markdown_files(self) -> Iterator[Path]:
        """Those in its subfolders too, but for a README. Raises `ConfigError`."""
        for entry in self.entries():
            if os.path.isdir(entry) and not os.path.islink(entry):
                yield from self._replace(path=entry).markdown_files()
            elif entry.suffix.lower() == ".md" and entry.stem.lower() != "readme":
                yield entry

    def read(self, file: Path) -> str:
        """A link in a stranger's repository must not put a private file into the prompt."""
        real = Path(os.path.realpath(file))
        if self.bound and not (real.is_relative_to(self.bound) and real.suffix.lower() == ".md"):
            message = "this is a link, and leads to no Markdown file of the project"
            fix = "Copy the file here, or run `agentm trust`."
            raise ConfigError(Problem(message, str(file), fix=fix))
        return read_text(file)


def folders(
    cwd: Path, names: Iterable[str], own: Collection[Path], *, trusted: bool
) -> tuple[Folder, ...]:
    """The project's folders, then the user's. A name is the project's if it lies in `cwd`."""
    paths = dict.fromkeys([*own, *(cwd / os.path.expanduser(name) for name in names)])
    found = [
        Folder(path, True, None if trusted else cwd)
        if path.is_relative_to(cwd) and path not in own
        else Folder(path, False)
        for path in paths
    ]
    return tuple(sorted(found, key=lambda folder: not folder.in_project))


def guard_folders(api: ExtensionAPI, names: Collection[str], *, needs_person: bool) -> None:
    """Ask before a write to a folder that config adds. The approval policy knows the others."""

    def guard(event: FileAccessEvent) -> Ask | None:
        places = [api.session.cwd / os.path.expanduser(name) for name in names]
        roots = (f"{root}/".casefold() for p in places for root in (p, os.path.realpath(p)))
        inside = any(p.casefold().startswith(r) for r in roots for p in (event.path, event.named))
        reason = "The file is in a folder of agents or skills."
        return Ask(reason, needs_person=needs_person) if inside and event.effect != "read" else None

    if names:
        api.bus.subscribe(FileAccessEvent, guard)
