"""Markdown that is still arriving. A line is drawn once, when it ends, and then forgotten."""

import re

from agentm.terminal.highlight import Highlighter
from agentm.terminal.inline import inline, table
from agentm.terminal.lines import Line, clip, safe, styled, wrap

_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)")
_HEADING = re.compile(r" {0,3}#{1,6} +(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+")
_MARKS = re.compile(r"(?P<quote>(?: {0,3}> ?){0,8})(?P<indent>\s*)(?P<item>(?:[-*+]|\d+[.)]) +)?")
_LONGEST_LINE = 2_000  # characters that wait for the end of their line
_LONGEST_TABLE = 100  # rows that wait to be aligned with each other


class TextStream:
    """Cuts arriving text into lines, and shows them as they are."""

    def __init__(self) -> None:
        self._rest = ""

    def feed(self, text: str, width: int) -> list[Line]:
        """The rows that this text finishes."""
        *ended, self._rest = (self._rest + text).split("\n")
        rows = []
        for source in ended:
            rows += self._cut(source.removesuffix("\r"), width, whole=True)
        return rows + self._cut(self._rest, width, whole=False)

    def finish(self, width: int) -> list[Line]:
        return self.feed("\n", width) if self._rest else []

    def unfinished(self, width: int) -> list[Line]:
        """What is held back, as it would look if the text ended here."""
        return []

    def _cut(self, source: str, width: int, *, whole: bool) -> list[Line]:
        rows, start = [], 0
        while len(source) - start > _LONGEST_LINE:
            limit = start + _LONGEST_LINE
            end = source.rfind(" ", start, limit) + 1 or limit
            rows += self._draw(source[start:end], width, cut=True)
            start = end
        if whole:
            return rows + self._draw(source[start:], width)
        self._rest = source[start:]
        return rows

    def _draw(self, source: str, width: int, *, cut: bool = False) -> list[Line]:
        return [safe([("", source)])]


class MarkdownStream(TextStream):
    def __init__(self) -> None:
        super().__init__()
        self._fence = ""
        self._code: Highlighter | None = None
        self._table: list[str] = []
        self._begun = self._blank = False

    def finish(self, width: int) -> list[Line]:
        return super().finish(width) + self._end_table(width)

    def unfinished(self, width: int) -> list[Line]:
        rest = self._rest.removesuffix("\r")
        rows: list[Line] = [[]] if self._blank and (rest or self._table) else []
        rows += [clip([styled("hint", row)], width) for row in self._table[-8:]]
        if rest and self._code:
            return rows + wrap(self._code.line(rest, finished=False), width)
        return rows + (_prose(rest, width) if rest else [])

    def _draw(self, source: str, width: int, *, cut: bool = False) -> list[Line]:
        if self._code:
            if source.strip().startswith(self._fence) and not source.strip().strip(self._fence):
                self._code = None
                return [safe([styled("hint", source)])]
            return [safe(self._code.line(source))]  # not wrapped, so that it can be copied
        if not cut and self._joins_table(source):
            self._table.append(source)
            return self._end_table(width, more=True) if len(self._table) > _LONGEST_TABLE else []
        rows = self._end_table(width)
        if not source.strip():
            self._blank = self._begun
            return rows
        if fence := _FENCE.match(source):
            self._fence, self._code = fence[1], Highlighter(fence[2] or "text")
            return rows + self._spaced([safe([styled("hint", source)])])
        return rows + self._spaced(_prose(source, width))

    def _joins_table(self, source: str) -> bool:
        if len(self._table) == 1:
            return bool(_TABLE_RULE.fullmatch(source))
        return "|" in source if self._table else source.lstrip().startswith("|")

    def _end_table(self, width: int, *, more: bool = False) -> list[Line]:
        held, self._table = self._table, self._table[:2] if more else []
        if len(held) > 2:
            return self._spaced(table(held[0], held[1], held[2:], width))
        return self._spaced(_prose(held[0], width)) if held else []

    def _spaced(self, rows: list[Line]) -> list[Line]:
        """Blank lines count only between others, and several as one."""
        blank, self._blank, self._begun = self._blank, False, True
        return [[], *rows] if blank else rows


def _prose(source: str, width: int) -> list[Line]:
    if heading := _HEADING.fullmatch(source):
        return wrap(inline(heading[1], "class:heading"), width)
    if _RULE.fullmatch(source):
        return [[styled("separator", "─" * min(width, 40))]]
    marks = _MARKS.match(source)
    assert marks  # every part of it is optional
    quote = [styled("separator", "│ " * marks["quote"].count(">"))]
    indent = marks["indent"].expandtabs(4)[: width // 2]
    item = re.sub(r"^[-*+] +", "• ", marks["item"] or "")
    text = inline(source[marks.end() :], "class:quote" if marks["quote"] else "class:model")
    first = [*quote, ("", indent), styled("bullet", item)]
    return wrap(text, width, first, [*quote, ("", " " * len(indent + item))])
