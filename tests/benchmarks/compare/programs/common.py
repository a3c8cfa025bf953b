"""What the programs have in common: their arguments, their one tool, and their output."""

import asyncio
import sys

WIRE, SESSIONS = sys.argv[1], int(sys.argv[2])
INSTRUCTIONS = "You are a coding agent."


async def read(path: str) -> str:
    """Read a text file."""
    with open(path) as file:
        return file.read()


def run(session):
    """Run SESSIONS of an async function side by side, and print what each returns."""

    async def crowd():
        print(*await asyncio.gather(*(session() for _ in range(SESSIONS))), sep="\n")

    asyncio.run(crowd())
