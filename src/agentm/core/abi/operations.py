"""The tools' environment: where files are and where commands run."""

from typing import Protocol


class FileOperations(Protocol):
    async def resolve(self, path: str) -> str:
        """The absolute path that `path` means from the project's folder, links resolved."""


class BashOperations(Protocol): ...


class Operations(Protocol):
    @property
    def files(self) -> FileOperations: ...

    @property
    def bash(self) -> BashOperations: ...
