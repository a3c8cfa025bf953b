"""A gateway's client that speaks plain JSON, as one written from the docs would."""

import asyncio
import itertools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from websockets.asyncio.client import connect, unix_connect

from agentm.gateway.address import Address, parse_address
from agentm.testing import ScriptedModel

TERMINAL = str(Path(sys.executable).with_name("agentm-terminal"))
FEISHU = str(Path(sys.executable).with_name("agentm-feishu"))
TOKEN = "0123456789abcdef"

_numbers = itertools.count()


class Peer:
    def __init__(self, socket):
        self.socket, self.unread = socket, []

    @classmethod
    async def knock(cls, address, **options):
        address = parse_address(address) if isinstance(address, str) else address
        if address.path:
            return cls(await unix_connect(address.path, close_timeout=0.1, **options))
        return cls(await connect(str(address), proxy=None, close_timeout=0.1, **options))

    @classmethod
    async def join(cls, address, **hello):
        peer = await cls.knock(address)
        await peer.tell("hello", **{"version": 1, "channel": "test"} | hello)
        await peer.next("welcome")
        return peer

    async def tell(self, kind, **fields):
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def next(self, *kinds):
        """The first frame of these types. Others stay in `unread`."""
        async with asyncio.timeout(30):
            while not (found := [frame for frame in self.unread if frame["type"] in kinds]):
                self.unread.append(json.loads(await self.socket.recv()))
        self.unread.remove(found[0])
        return found[0]

    async def send(self, text, chat="a", sender="ann", id=None):
        """Returns `accepted` or `refused`."""
        await self.tell("send", chat=chat, id=id or f"m{next(_numbers)}", sender=sender, text=text)
        return await self.next("accepted", "refused")

    async def reply(self):
        reply = await self.next("reply")
        await self.tell("ack", chat=reply["chat"], id=reply["id"])
        return reply

    async def say(self, text, **fields):
        assert (verdict := await self.send(text, **fields))["type"] == "accepted", verdict
        return await self.reply()


@dataclass
class Running:
    address: Address
    model: ScriptedModel
    stop: Callable

    async def join(self, **hello):
        return await Peer.join(self.address, **hello)

    def heard(self, request=-1):
        return [message.text for message in self.model.requests[request].messages]


class Held:
    """A scripted reply that waits until it is let go."""

    def __init__(self, reply="late"):
        self.reply, self.reached, self.go = reply, asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.reached.set()
        await self.go.wait()
        return self.reply


async def until(holds):
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.01)
