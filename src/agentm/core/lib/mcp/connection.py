"""One server's connection, which all the sessions of a process share."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self, TypeVar

import anyio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import Implementation

from agentm import __version__
from agentm.core.abi.errors import ToolError
from agentm.core.lib.calling import describe
from agentm.core.lib.mcp import Server
from agentm.core.lib.mcp.listing import Listing, ToolCollector, list_all
from agentm.core.lib.mcp.transports import ErrorTail, transport

T = TypeVar("T")

REST_SECONDS = 60  # after a reconnection that did not help

# Without a handler, Python would print the SDK's traceback for each line of a server's banner.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class _Link:
    """One life of a server. The SDK's contexts must be left in the task that entered them."""

    client: Client
    listing: Listing

    def __init__(self, server: Server, cwd: Path) -> None:
        self.alive, self.failure = False, ""
        self.settled = asyncio.Event()  # it is up, or never will be
        self._errors, self._scope = ErrorTail(), anyio.CancelScope()
        self._leave = asyncio.Event()
        self._task = asyncio.create_task(self._live(server, cwd), context=contextvars.Context())

    @property
    def last_words(self) -> str:
        return f"\nIts last words:\n{self._errors}" if str(self._errors) else ""

    async def close(self) -> None:
        self._leave.set()
        if not self.alive:
            self._scope.cancel()
        self._scope.deadline = anyio.current_time() + 5  # for a goodbye that gets no answer
        await asyncio.wait([self._task])

    async def _live(self, server: Server, cwd: Path) -> None:
        collector = ToolCollector()
        client = Client(
            transport(server, cwd, self._errors, self._end),
            client_info=Implementation(name="agentm", version=__version__),
            middleware=[collector.__call__],
            validate_tool_results=False,  # the model can read a result that misses its schema
        )
        try:
            with self._scope:
                async with client:
                    self.client, self.listing = client, await list_all(client, collector)
                    self.alive = True
                    self.settled.set()
                    await self._leave.wait()
        except Exception as error:
            cause = _cause(error)  # a URL may hold a token
            self.failure = cause.replace(server.url, "its URL") if server.url else cause
        finally:
            self.alive = False
            self.settled.set()

    def _end(self) -> None:
        self.alive = False


class Connection:
    """Has a `listing` if the server started, and a `failure` if it did not."""

    def __init__(self, name: str, server: Server, cwd: Path) -> None:
        self.name, self.server, self._cwd = name, server, cwd
        self.listing: Listing | None = None
        self.failure = ""
        self._link: _Link | None = None
        self._closing: list[asyncio.Task[None]] = []
        self._connecting = asyncio.Lock()
        self._rest_until = 0.0

    async def __aenter__(self) -> Self:
        try:
            self.listing = (await self._connect()).listing
        except ToolError as error:
            self.failure = str(error)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._drop()
        await asyncio.gather(*self._closing)

    async def request(self, send: Callable[[Client], Awaitable[T]], *, again: bool = True) -> T:
        """Raises `ToolError`. A request that may have reached the server is never sent twice."""
        link, seconds = await self._live_link(), self.server.call_seconds
        try:
            with anyio.fail_after(seconds):
                answer = await send(link.client)
        except TimeoutError:
            raise self._error(f"gave no answer in {seconds:g} s. {_UNKNOWN}") from None
        except SessionNotFoundError:  # it was restarted, and so refused the request unread
            link.alive = False
            if again:
                return await self.request(send, again=False)
            raise self._error("keeps forgetting its session.") from None
        except ConnectionClosedError:
            link.alive = False
            await link.close()
            words = f"{link.failure or 'the connection closed'}. {_UNKNOWN}{link.last_words}"
            raise self._error(f"went away: {words}") from None
        except MCPError as error:
            self._rest_until = 0
            raise self._error(f"says: {error.error.message[:2000]}") from None
        except ValueError as error:
            raise self._error(f"gave an answer that is not valid MCP: {str(error)[:500]}") from None
        self._rest_until = 0
        return answer

    async def _live_link(self) -> _Link:
        async with self._connecting:
            if self._link and self._link.alive:
                return self._link
            if time.monotonic() < self._rest_until:
                raise self._error("is down, and starting it again did not help.")
            return await self._reconnect()

    async def _reconnect(self) -> _Link:
        try:
            link = await self._connect()
        except ToolError:
            self._rest_until = time.monotonic() + REST_SECONDS
            raise
        self._rest_until = time.monotonic() + REST_SECONDS  # until it has answered something
        return link

    async def _connect(self) -> _Link:
        self._drop()
        link = self._link = _Link(self.server, self._cwd)
        with anyio.move_on_after(self.server.start_seconds):
            await link.settled.wait()
        if link.alive:
            return link
        self._drop()
        late = f"no answer in {self.server.start_seconds:g} s (start_seconds)"
        reason = link.failure or ("it ended" if link.settled.is_set() else late)
        raise self._error(f"did not start: {reason}{link.last_words}")

    def _drop(self) -> None:
        """Nobody waits here for a server to end; only leaving does."""
        if link := self._link:
            self._closing = [task for task in self._closing if not task.done()]
            self._closing.append(asyncio.create_task(link.close()))
        self._link = None

    def _error(self, text: str) -> ToolError:
        return ToolError(f"the MCP server {self.name} {text}")


_UNKNOWN = "It may have done the work, so check before you repeat it."


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    return str(error) if isinstance(error, MCPError | PermissionError) else describe(error)[:500]
