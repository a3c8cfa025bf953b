"""What a session is asked to be, and the checked plan that the loader makes of that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from agentm.core.abi.errors import Problem, UntrustedError
from agentm.core.abi.messages import ThinkingLevel
from agentm.core.abi.ports import Approver, User

if TYPE_CHECKING:
    from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest


class Origin(Struct, frozen=True, gc=False):
    """Where an atom was asked for: a manifest, or a source such as "-e" or "floor"."""

    file: str = ""
    line: int | None = None
    words: Mapping[str, int] = {}  # the line of each key and value in its config

    def problem(self, message: str, *, about: str = "", fix: str = "") -> Problem:
        return Problem(message, self.file, self.words.get(about, self.line), fix)


class AtomSpec(Struct, frozen=True):
    """An atom to mount: a dotted path, a file, or any object with `MANIFEST` and `install`."""

    module: object
    config: Mapping[str, Any] = {}
    origin: Origin = Origin()
    once: bool = False  # a resumed session does not keep it

    @classmethod
    def of(cls, atom: "AtomLike", source: str) -> "AtomSpec":
        match atom:
            case AtomSpec():
                return atom
            case (module, Mapping() as config):
                return cls(module, config, Origin(source))
        return cls(atom, {}, Origin(source))


AtomLike = AtomSpec | tuple[object, Mapping[str, Any]] | object


class AgentSessionConfig(Struct, frozen=True, kw_only=True):
    cwd: str | PathLike[str] = "."
    extensions: Sequence[AtomLike] = ()  # if given, the only source of atoms beside the floor
    scenario: str | None = None
    default_scenario: str | None = None  # unless `scenario` or the resumed session names one
    extra_extensions: Sequence[AtomLike] = ()  # stacked on the scenario, as with -e
    no_extensions: bool = False  # nothing but the providers
    provider: AtomLike | None = None  # mounted last, with the model to use in its config
    model: str | None = None
    thinking: ThinkingLevel | None = None
    resume: str | None = None  # the id of a stored session
    create: bool = False  # if there is none of that id, begin it
    reset_atoms: bool = False  # drop the atoms that it kept from its earlier starts
    persist: bool = False  # store the log on disk, unless an atom names another store
    guest: bool = False  # it serves someone else, so it is never the user's latest session
    trust: bool | None = None  # the project's own code: run it, skip it, or as was decided
    tools_below: Sequence[str] = ()  # of the agents that its tools run, which rules may name too
    approver: Approver | None = None
    user: User | None = None


class Environment(Struct, frozen=True):
    """The variables that a session may heed, and whether its project is trusted."""

    values: Mapping[str, str]  # the process's, over those of the `.env` files
    project: Path
    trust: bool | None = None  # None: nobody has decided
    withheld: frozenset[str] = frozenset()  # what the project's `.env` would set if trusted
    awaiting: Callable[[], Sequence[str]] = tuple  # finds all the files that trust would let in

    def get(self, name: str) -> str | None:
        return self.values.get(name) or None

    def endpoint(self, name: str) -> str | None:
        """Read a variable that decides where requests go. It is never dropped in silence."""
        if name in self.withheld:
            self.trusts(f".env (sets {name})")
        return self.get(name)

    def trusts(self, *files: str) -> bool:
        """May these files of the project be used? Raises `UntrustedError` if undecided."""
        if self.trust is None:
            named = {file.partition(" (")[0] for file in files}  # without any remark
            others = [file for file in self.awaiting() if file not in named]
            raise UntrustedError(str(self.project), [*files, *others])
        return self.trust

    def __repr__(self) -> str:  # keeps keys out of tracebacks
        return "Environment(...)"


class Atom(Struct, frozen=True):
    """An atom that is imported and checked, with its validated config."""

    manifest: "ExtensionManifest"
    install: "Callable[[ExtensionAPI, Any], object]"
    config: Any = None
    file: str = ""
    spec: AtomSpec = AtomSpec(None)  # as it was asked for
    moved_for: str = ""  # the atom whose requirement moved it forward

    @property
    def is_file(self) -> bool:
        """Was it named by its path, as people's own atoms are? A reload reads those again."""
        module = self.spec.module
        return isinstance(module, PathLike) or (isinstance(module, str) and module.endswith(".py"))


Amendment = Callable[[tuple[Atom, ...]], Iterable[Atom]]


class Plan(Struct, frozen=True):
    """Atoms in install order, and their surroundings. Many sessions can share one."""

    atoms: tuple[Atom, ...]
    cwd: Path
    home: Path
    env: Environment
    scenario: str | None = None
    amendments: tuple[Amendment, ...] = ()

    def amended(self, change: Amendment) -> "Plan":
        """With a client's change to the atoms, which each reload makes again."""
        atoms = tuple(change(self.atoms))
        return structs.replace(self, atoms=atoms, amendments=(*self.amendments, change))
