"""Runs SQL in a worker process, which is ended at a limit and started again when needed."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentm.core.abi.errors import ToolError

_WORKER = Path(__file__).with_name("worker.py")
_LONGEST_REPLY = 1 << 28
_OUT_OF_MEMORY = 77  # the status with which the worker ends itself


class Rows(Struct, frozen=True):
    columns: list[str]
    rows: list[list[Any]]
    tables: list[str] = []  # those that a model's query names


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Engine:
    def __init__(self, megabytes: int, spill: Path) -> None:
        self._megabytes, self._spill = megabytes, spill
        self._setup = "SELECT 1"
        self._process: Process | None = None
        self._turn = asyncio.Lock()

    async def set_up(self, sql: str) -> None:
        """Run this now, and in every later worker."""
        await self.run(sql)
        self._setup = sql

    async def run(self, sql: str, seconds: float | None = None, **bounds: int) -> Rows:
        """With the bounds `rows` and `width`, the SQL is a model's. Raises `ToolError`."""
        async with self._turn:
            try:
                process = self._process or await self._start()
                async with asyncio.timeout(seconds):
                    reply = await self._ask(process, {"sql": sql, **bounds})
            except TimeoutError:
                await self.close()
                raise ToolError(f"The query was stopped at its limit of {seconds:g} s.") from None
            except BaseException:
                await self.close()
                raise
        if "error" in reply:
            raise ToolError(reply["error"])
        return Rows(**reply)

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _start(self) -> Process:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", _WORKER, str(self._megabytes), self._spill),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            limit=_LONGEST_REPLY,
            start_new_session=True,  # Ctrl-C is for the session to handle
        )
        if error := (await self._ask(self._process, {"sql": self._setup})).get("error"):
            raise ToolError(error)
        return self._process

    async def _ask(self, process: Process, request: dict[str, Any]) -> dict[str, Any]:
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(request).encode() + b"\n")
        if line := await process.stdout.readline():
            return dict(json.loads(line))
        if (status := await process.wait()) == _OUT_OF_MEMORY:
            raise ToolError(f"The query was stopped at its limit of {self._megabytes} MB.")
        raise ToolError(f"DuckDB ended with status {status}.")
