"""What all the sessions on an event loop have in common: resources by key, and locks by name."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakSet, WeakValueDictionary

T = TypeVar("T")


class _User(Protocol):
    def defer(self, callback: Callable[[], object]) -> None: ...


class _Resource:
    def __init__(self) -> None:
        self.users: WeakSet[_User] = WeakSet()  # so that a dropped session can be collected
        self.opening = asyncio.Lock()
        self.exits = AsyncExitStack()
        self.value: list[Any] = []  # empty until it is open


_resources: dict[object, _Resource] = {}
_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


async def borrow(
    key: object, create: Callable[[], AbstractAsyncContextManager[T]], user: _User
) -> T:
    """Open the resource unless it is open. A user hands it back once, however often it asked."""
    key = (asyncio.get_running_loop(), key)
    resource = _resources.get(key) or _resources.setdefault(key, _Resource())

    async def release() -> None:
        resource.users.discard(user)  # already gone, if a finaliser is closing its session
        if not resource.users and _resources.get(key) is resource:
            del _resources[key]
            await resource.exits.aclose()

    if user not in resource.users:
        resource.users.add(user)
        user.defer(release)
    async with resource.opening:
        if not resource.value:
            resource.value.append(await resource.exits.enter_async_context(create()))
    return cast(T, resource.value[0])


def named_lock(name: str) -> AbstractAsyncContextManager[object]:
    """The lock of this name, which is fair. The empty name locks nothing."""
    if not name:
        return nullcontext()
    return _locks.setdefault((asyncio.get_running_loop(), name), asyncio.Lock())
