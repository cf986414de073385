"""The one parser of replies. It is incremental, and any way of splitting the text gives the same result."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from toolbound_grammars import json_reader
from toolbound_grammars.dialects import Dialect
from toolbound_grammars.errors import Violation
from toolbound_grammars.formats import JsonFormat
from toolbound_grammars.json_reader import Finished, Frame
from toolbound_grammars.reply import Callee, ReplyFormat


class Phase(Enum):
    TEXT = auto()
    FRAME = auto()
    """Among the calls, outside their arguments."""
    VALUE = auto()
    """In a call's arguments or a JSON answer."""
    ANSWERED = auto()


class Call(NamedTuple):
    name: str
    arguments: str
    """JSON text, as the model wrote it."""


class Position(NamedTuple):
    phase: Phase = Phase.TEXT
    offset: int = 0
    """How far the text was read."""
    content_end: int = 0
    """The text up to here is for the client, and final."""
    calls: tuple[Call, ...] = ()
    calls_end: int = 0
    """Where the last finished call's arguments end; before that, where the calls begin."""
    callee: Callee | None = None
    frame: Frame | None = None

    @property
    def tool(self) -> str | None:
        return self.callee.name if self.callee else None


def held_back(text: bytes, markers: Iterable[bytes]) -> int:
    """The length of the longest end of `text` that one of the markers begins with."""
    sizes = (
        n
        for marker in markers
        for n in range(1, min(len(marker), len(text)) + 1)
        if text.endswith(marker[:n])
    )
    return max(sizes, default=0)


class Parser:
    """Expects text that the grammar admits. Raises Violation for what the grammar cannot see."""

    def __init__(self, reply: ReplyFormat) -> None:
        self._reply = reply
        self._markers = [marker.encode() for marker in reply.dialect.markers] if reply.dialect else []

    def read(self, position: Position, text: bytes) -> Position:
        while position.offset < len(text) and position.phase is not Phase.ANSWERED:
            phase = position.phase
            if phase is Phase.TEXT:
                position = self._answer(position, text) if self._reply.answer else self._text(position, text)
            elif phase is Phase.FRAME:
                assert self._reply.dialect
                position = self._call_head(position, text, self._reply.dialect)
            else:
                position = self._value(position, text)
            if position.phase is phase:
                break
        return position

    def finish(self, position: Position, text: bytes) -> Position:
        """The model has ended its turn, so nothing more is held back."""
        if position.phase is Phase.TEXT:
            return position._replace(content_end=len(text))
        return self.read(position, text + b" ")  # only what follows it ends a number

    def cut(self, position: Position, text: bytes) -> Position:
        """A limit ended the reply. Whatever may be part of a call is left out."""
        if position.phase is Phase.VALUE and position.callee is None:
            return position._replace(content_end=len(text))
        if position.phase is Phase.TEXT and not self._reply.must_call and not held_back(text, self._markers):
            return position._replace(content_end=len(text))
        return position

    def _text(self, position: Position, text: bytes) -> Position:
        found = [(at, marker) for marker in self._markers if (at := text.find(marker, position.offset)) >= 0]
        end = min(found)[0] if found else len(text) - held_back(text, self._markers)
        # Blanks before a call belong to its frame.
        content_end = position.content_end + len(text[position.content_end : end].rstrip())
        if not found:
            return position._replace(offset=end, content_end=content_end if self._reply.callees else end)
        if min(found)[1] != self._markers[0] or not self._reply.callees:
            raise Violation("tool_choice", "call markup may not be written here", starts=(end,))
        return Position(Phase.FRAME, end, content_end, calls_end=end)

    def _answer(self, position: Position, text: bytes) -> Position:
        """Beside a formatted answer, calls can only come first."""
        if self._reply.callees:
            if text.startswith(self._markers[0]):
                return Position(Phase.FRAME)
            if self._markers[0].startswith(text):
                return position
        if isinstance(self._reply.answer, JsonFormat):
            return Position(Phase.VALUE, frame=Frame.awaiting(self._reply.answer.root, 0))
        return position._replace(offset=len(text), content_end=len(text))

    def _call_head(self, position: Position, text: bytes, dialect: Dialect) -> Position:
        head = re.compile(f"{re.escape(dialect.call_open)}(.+?){re.escape(dialect.name_close)}".encode())
        found = head.search(text, position.offset)
        if not found:
            return position
        callee = self._reply.by_name.get(found[1].decode())
        if callee is None:
            raise ValueError("not the name of a tool")
        frame = Frame.awaiting(callee.arguments.root, found.end())
        return position._replace(phase=Phase.VALUE, offset=found.end(), callee=callee, frame=frame)

    def _value(self, position: Position, text: bytes) -> Position:
        assert position.frame
        callee = position.callee
        try:
            reached, offset = json_reader.read(position.frame, text, position.offset)
        except Violation as violation:
            violation.tool = position.tool
            raise
        if not isinstance(reached, Finished):
            content_end = position.content_end if callee else json_reader.settled(reached, len(text))
            return position._replace(
                offset=offset, frame=reached, content_end=max(content_end, position.content_end)
            )
        if callee is None:
            return Position(Phase.ANSWERED, offset, offset)
        calls = (*position.calls, Call(callee.name, text[reached.start : offset].decode()))
        return Position(Phase.FRAME, offset, position.content_end, calls, offset)
