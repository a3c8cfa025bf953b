"""Spaces out one process's requests to a model, so that many trials stay within its rate limit."""

import asyncio
import math
import time

from agentm.core.abi.errors import ProviderError

_FIRST_GAP, _LONGEST_GAP, _LONGEST_PAUSE = 0.05, 30.0, 120.0  # seconds
_RECOVERY = 0.97  # of the gap, at each success


class Pacer:
    """Doubles the gap between requests at a 429, and narrows it again as they succeed."""

    def __init__(self, per_minute: float | None) -> None:
        self._least = self._gap = 60 / per_minute if per_minute else 0.0
        self._next = self._slowed = -math.inf
        self._queue = asyncio.Lock()

    async def wait(self) -> float:
        """Take a turn, and return the time at which it came."""
        async with self._queue:
            while (delay := self._next - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            now = time.monotonic()
            self._next = now + self._gap
            return now

    def succeeded(self) -> None:
        self._gap = max(self._least, self._gap * _RECOVERY)

    def failed(self, error: ProviderError, sent: float) -> None:
        if error.status != 429 or not error.retryable:
            return
        now = time.monotonic()
        if sent > self._slowed:  # requests that were already on their way tell nothing new
            self._gap = max(self._least, min(max(self._gap * 2, _FIRST_GAP), _LONGEST_GAP))
            self._slowed = now
        self._next = max(self._next, now + min(error.retry_after or self._gap, _LONGEST_PAUSE))
