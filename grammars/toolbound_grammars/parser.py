"""The one parser of replies. It is incremental, and any way of splitting the text gives the same result."""

import re
from enum import Enum, auto
from typing import NamedTuple

from toolbound_grammars import reader
from toolbound_grammars.dialects import VARIABLES, Dialect
from toolbound_grammars.errors import Violation
from toolbound_grammars.formats import JsonFormat, TextFormat
from toolbound_grammars.reader import Finished, Frame
from toolbound_grammars.reply import Callee, ReplyFormat
from toolbound_grammars.syntax import JSON, held_back, to_json


class Phase(Enum):
    START = auto()
    """It is still open whether the reply begins with calls."""
    TEXT = auto()
    FRAME = auto()
    """Among the calls, outside their arguments."""
    VALUE = auto()
    """In a call's arguments or a JSON answer."""
    ANSWERED = auto()


class Call(NamedTuple):
    name: str
    arguments: str
    """JSON text; as the model wrote it, if it wrote JSON."""


class Position(NamedTuple):
    phase: Phase = Phase.START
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


def _frame_pattern(texts: list[str]) -> str:
    patterns = (re.sub("|".join(VARIABLES), lambda found: VARIABLES[found[0]], re.escape(t)) for t in texts)
    return f"(?:{'|'.join(patterns)})"


def _lead_pattern(dialect: Dialect) -> str:
    """From the start of the calls, or the end of the last one's arguments, to the next name."""
    leads = [opening.lstrip() for opening, _ in dialect.heads]
    if dialect.between:
        leads.append(dialect.between)
    return rf"\s*?{_frame_pattern(leads)}"


def _head_pattern(dialect: Dialect) -> re.Pattern[bytes]:
    """The same, and on through the name to the arguments."""
    ends = _frame_pattern(list(dialect.name_ends))
    ends = ends if dialect.name_close else f"(?={ends})"
    return re.compile(f"{_lead_pattern(dialect)}(.+?){ends}".encode())


class Parser:
    """Expects text that the grammar admits. Raises Violation for what the grammar cannot see."""

    def __init__(self, reply: ReplyFormat) -> None:
        self._reply, dialect = reply, reply.dialect
        self._markup = [tag.encode() for tag in dialect.markup] if dialect else []
        self._answer_open = reply.answer_open.encode()
        self._openings: list[bytes] = []
        """What shows, at the very start, that the reply is calls."""
        if dialect:
            self._head, self._lead = _head_pattern(dialect), re.compile(_lead_pattern(dialect).encode())
            self._name_stops = b'"<>\n' + bytes(end.encode()[0] for end in dialect.name_ends)
            for opening, _ in dialect.heads if reply.callees or not (reply.answer or dialect.marker) else ():
                self._openings.append("".join(opening.partition(dialect.marker or opening)[:2]).encode())

    def read(self, position: Position, text: bytes) -> Position:
        while position.offset < len(text) and position.phase is not Phase.ANSWERED:
            phase = position.phase
            if phase is Phase.START:
                position = self._start(position, text)
            elif phase is Phase.TEXT:
                position = self._text(position, text)
            elif phase is Phase.FRAME:
                position = self._call_head(position, text)
            else:
                position = self._value(position, text)
            if position.phase is phase:
                break
        return position

    def finish(self, position: Position, text: bytes) -> Position:
        """The model has ended its turn, so nothing more is held back."""
        if position.phase in (Phase.START, Phase.TEXT):
            return position._replace(phase=Phase.TEXT, content_end=len(text))
        return self.read(position, text + b" ")  # only what follows it ends a number

    def cut(self, position: Position, text: bytes) -> Position:
        """A limit ended the reply. Whatever may be part of a call is left out."""
        if position.phase is Phase.VALUE and position.callee is None:
            return position._replace(content_end=len(text))
        if position.phase is Phase.TEXT and not self._reply.must_call and not held_back(text, self._markup):
            return position._replace(content_end=len(text))
        return position

    def name_span(self, position: Position, text: bytes) -> tuple[int, int] | None:
        """Where the next call's name stands, whether or not it is a tool's. None before its start."""
        found = self._lead.match(text, position.offset) if position.phase is Phase.FRAME else None
        return (found.end(), self._name_end(text, found.end())) if found else None

    def _name_end(self, text: bytes, start: int) -> int:
        for at in range(start, len(text)):
            if text[at] in self._name_stops:
                written = text[start : at + 1].decode(errors="replace")
                if not any(name.startswith(written) for name in self._reply.by_name):
                    return at
        return len(text)

    def answer_start(self) -> Position:
        """The position before the first character of a reply without calls."""
        start = len(self._answer_open)
        if isinstance(self._reply.answer, JsonFormat):
            return Position(Phase.VALUE, start, start, frame=Frame.awaiting(self._reply.answer.root, start))
        return Position(Phase.TEXT, start, start)

    def _start(self, position: Position, text: bytes) -> Position:
        """Beside a formatted answer, and where they have no marker, calls can only come first."""
        if text.startswith(tuple(self._openings)):
            return self._calls_begin(0, 0)
        if len(text) < len(self._answer_open) or any(opening.startswith(text) for opening in self._openings):
            return position
        return self.answer_start()

    def _calls_begin(self, offset: int, content_end: int, is_marker: bool = True) -> Position:
        if not (is_marker and self._reply.callees):
            raise Violation("tool_choice", "call markup may not be written here", starts=(offset,))
        return Position(Phase.FRAME, offset, content_end, calls_end=offset)

    def _text(self, position: Position, text: bytes) -> Position:
        if isinstance(self._reply.answer, TextFormat) and self._reply.answer.choices:
            return position._replace(offset=len(text))  # a choice is sent whole
        markup = [] if self._reply.answer else self._markup
        found = [(at, tag) for tag in markup if (at := text.find(tag, position.offset)) >= 0]
        end = min(found)[0] if found else max(position.offset, len(text) - held_back(text, markup))
        # Blanks before a call belong to its frame.
        content_end = position.content_end + len(text[position.content_end : end].rstrip())
        if found:
            return self._calls_begin(end, content_end, min(found)[1] == markup[0])
        return position._replace(
            offset=end, content_end=content_end if self._reply.callees and markup else end
        )

    def _call_head(self, position: Position, text: bytes) -> Position:
        found = self._head.match(text, position.offset)
        if not found:
            return position
        callee = self._reply.by_name.get(found[1].decode())
        if callee is None:
            raise ValueError("not the name of a tool")
        return self.arguments_start(position, callee, found.end())

    def arguments_start(self, position: Position, callee: Callee, offset: int) -> Position:
        assert self._reply.dialect
        frame = Frame.awaiting(callee.arguments.root, offset, self._reply.dialect.syntax)
        return position._replace(phase=Phase.VALUE, offset=offset, callee=callee, frame=frame)

    def _value(self, position: Position, text: bytes) -> Position:
        assert position.frame
        callee = position.callee
        try:
            reached, offset = reader.read(position.frame, text, position.offset)
        except Violation as violation:
            violation.tool = position.tool
            raise
        if not isinstance(reached, Finished):
            content_end = position.content_end if callee else reader.settled(reached, text)
            return position._replace(
                offset=offset, frame=reached, content_end=max(content_end, position.content_end)
            )
        if callee is None:
            return Position(Phase.ANSWERED, offset, offset)
        is_json = self._reply.dialect and self._reply.dialect.syntax is JSON
        arguments = text[reached.start : offset].decode() if is_json else to_json(reached.value)
        calls = (*position.calls, Call(callee.name, arguments))
        return Position(Phase.FRAME, offset, position.content_end, calls, offset)
