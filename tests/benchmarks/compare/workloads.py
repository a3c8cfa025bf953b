"""What each contender is made to do, and how to tell that it did."""

import re
from typing import NamedTuple

FILE_SIZE = 4096
LAST_WORD = "FINISHED"
MARK = b"end-of-file-"  # each file ends with this and its number


class Workload(NamedTuple):
    turns: int  # that each read a new file; one more reply ends the session
    sessions: int = 1
    only: tuple[str, ...] = ()  # the contenders that run it unless others are named


WORKLOADS = {
    "start": Workload(0),
    "long": Workload(200),
    "crowd": Workload(10, sessions=100),
    "marathon": Workload(2000, only=("agentm", "bare")),
}


def file_name(number):
    return f"f{number:05}.txt"


def file_lines(number):
    """64 lines of 64 bytes."""
    lines = [f"line {number:05}-{line:02} ".ljust(63, "x") for line in range(63)]
    return [*lines, f"{MARK.decode()}{number:05}".rjust(63, "x")]


def write_files(folder, count):
    folder.mkdir(parents=True)
    for number in range(1, count + 1):
        (folder / file_name(number)).write_text("\n".join(file_lines(number)) + "\n")


def holds_every_file(request, count):
    """Is each line of each file in this request, once and in order?"""
    wanted = [line.encode() for number in range(1, count + 1) for line in file_lines(number)]
    return re.findall(rb"line \d{5}-\d\d x+|x+%b\d{5}" % MARK, request) == wanted
