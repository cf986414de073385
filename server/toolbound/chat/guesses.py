"""Guesses at how a reply goes on: the call frame, a tool's name, the next key, text from the conversation."""

import re
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from os.path import commonprefix
from typing import NamedTuple

from toolbound.chat.history import arguments_of
from toolbound.chat.relevance import ranked
from toolbound.chat.request import Request
from toolbound_grammars import Constraint, Dialect
from toolbound_grammars.dialects import filled
from toolbound_grammars.parser import Phase
from toolbound_grammars.reader import Frame, Kind
from toolbound_grammars.shapes import Array, Literals, Object, Place
from toolbound_grammars.strings import Text
from toolbound_grammars.syntax import Quote, Syntax

_COPY_UNIT = re.compile(rb" ?(?:[A-Za-z\x80-\xff]+|\\.|.)", re.DOTALL)
_LONGEST_COPY = 32
_SEARCHED_BYTES = 200_000


class Guess(NamedTuple):
    kind: Hashable
    """Guesses of one kind are right about equally often. None is text that follows from what precedes it."""
    text: bytes
    choices: int = 1
    """How many passes it saves if it is right."""


def _certain(text: str) -> Guess:
    return Guess(None, text.encode(), 0)


def _remaining(guesses: list[Guess], written: bytes) -> list[Guess]:
    """What is left of the guesses after `written`; nothing if that went another way."""
    if not b"".join(guess.text for guess in guesses).startswith(written):
        return []
    for index, guess in enumerate(guesses):
        if len(written) < len(guess.text):
            kind = (guess.kind, "begun") if written and guess.kind else guess.kind
            return [Guess(kind, guess.text[len(written) :], guess.choices), *guesses[index + 1 :]]
        written = written[len(guess.text) :]
    return []


class Guesser:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._spelled = cache(self._conversation)

    def _conversation(self, quote: Quote) -> bytes:
        """As such a string would spell it."""
        texts = [
            text
            for m in self._request.messages
            for text in (m.text, *(str(value) for call in m.calls for value in arguments_of(call).values()))
        ]
        return quote.content("\n".join(texts)[-_SEARCHED_BYTES:]).encode()

    @cached_property
    def _likely_tools(self) -> list[str]:
        return [tool.name for tool in ranked(self._request.tools, self._request.messages)]

    def chains(self, constraint: Constraint) -> list[list[Guess]]:
        """Rival continuations. In each, a guess counts only if those before it are right."""
        position, text = constraint.position, constraint.text
        if position.frame:
            chains = self._in_value(constraint, position.frame)
        elif constraint.reply.dialect and constraint.reply.callees:
            start = position.calls_end
            if position.phase is Phase.TEXT and position.offset:
                return []
            chains = (
                _remaining(chain, text[start:])
                for chain in self._in_frame(constraint, constraint.reply.dialect)
            )
        else:
            return []
        return [chain for chain in chains if chain]

    def _in_frame(self, constraint: Constraint, dialect: Dialect) -> Iterator[list[Guess]]:
        reply, position = constraint.reply, constraint.position
        called = {call.name for call in position.calls}
        count = len(position.calls)
        if called:
            if dialect.between is None:
                return
            opening = Guess("another", filled(dialect.between, count - 1, count).encode())
        else:
            text = dialect.opening.lstrip() if position.calls_end else dialect.opening
            opening = Guess(
                ("call", self._request.messages[-1].role, reply.must_call), text.encode(), choices=4
            )
        written = constraint.text[position.calls_end + len(opening.text) :]
        names = [name for name in self._likely_tools if name in reply.by_name]
        name_close = filled(dialect.name_close, count, count)
        names = [name for name in names if (name + name_close).encode().startswith(written)]
        if name := min(names, key=called.__contains__, default=None):
            kind = ("name", min(len(names), 4), bool(called))
            head = name + name_close
            guess = Guess(kind, head.encode()) if names[1:] else _certain(head)
            yield [opening, guess, *_opening(reply.by_name[name].arguments.root, dialect.syntax)]

    def _in_value(self, constraint: Constraint, frame: Frame) -> Iterator[list[Guess]]:
        text = constraint.text
        if frame.kind is Kind.KEY:
            assert frame.parent
            for key, place in _unwritten(frame.parent):
                if chain := _remaining(_member(key, place, frame.syntax, "key begun"), text[frame.start :]):
                    yield chain
                    return
        elif frame.kind is Kind.AWAITED and frame.places:
            comma = frame.syntax.comma * text.startswith(b",", frame.start)
            chain = [_certain(comma), *_opening(frame.places[0], frame.syntax, frame.depth)]
            yield _remaining(chain, text[frame.start :])
        elif frame.kind in (Kind.STRING, Kind.BARE):
            is_string = frame.kind is Kind.STRING
            if content := text[frame.mark if is_string else frame.start :]:
                copy, follower = self._copy(content, is_string, self._spelled(frame.quote))
                if copy:
                    yield copy
                quote = frame.quote if is_string else frame.syntax.others
                ending = Guess(("end", is_string, follower), (quote.pad + quote.close).encode(), 0)
                begun = text[constraint.position.offset :] if is_string else b""
                chain = [ending, *self._after_value(constraint, frame.parent)]
                yield _remaining(chain, begun) if begun else chain
        elif frame.kind is Kind.OBJECT:
            chain, written = self._after_value(constraint, frame), text[frame.mark :]
            yield _remaining(chain, written) or _remaining(
                [_certain(frame.syntax.others.close), *chain], written
            )

    def _copy(self, content: bytes, is_string: bool, conversation: bytes) -> tuple[list[Guess], str]:
        """How the value went on where it last stood in the conversation, and what sort of text that is."""
        needle = content[-48:]
        if is_string:
            at = conversation.rfind(needle)
        else:
            found = re.search(rb"(?<![\d.])" + re.escape(needle), conversation)
            at = found.start() if found else -1
        if at < 0:
            return [], "unseen"
        rest = conversation[at + len(needle) : at + len(needle) + 8 * _LONGEST_COPY]
        if not is_string:
            digits = re.split(rb"[^\d.]|\.(?!\d)", rest, maxsplit=1)[0]
            return ([Guess("digits", digits, len(digits))], "digit") if digits else ([], "other")
        guesses, matched = [], len(needle)
        for unit in _COPY_UNIT.findall(rest)[:_LONGEST_COPY]:
            guesses.append(Guess(("copy", min(matched // 16, 3), _sort_of(unit)), unit))
            matched += len(unit)
        return guesses, _sort_of(rest[:2])

    def _after_value(self, constraint: Constraint, container: Frame | None) -> list[Guess]:
        guesses: list[Guess] = []
        for frame in container.outwards() if container else ():
            if frame.kind is Kind.ARRAY:
                return [*guesses, Guess(("next item", min(frame.size, 2)), b",")]
            for key, place in _unwritten(frame, only_required=True):
                return [
                    *guesses,
                    _certain(frame.syntax.comma * bool(frame.seen)),
                    *_member(key, place, frame.syntax, "required key"),
                ]
            guesses.append(Guess(("close", any(_unwritten(frame))), frame.syntax.close.encode()))
        if constraint.position.callee and (dialect := constraint.reply.dialect):
            both = [dialect.closing, dialect.closing if dialect.between is None else dialect.between]
            guesses.append(_certain(filled(commonprefix(both), len(constraint.position.calls), 0)))
        return guesses


def _sort_of(text: bytes) -> str:
    word = text.lstrip(b" ")[:1]
    sort = "lower" if word.islower() else "upper" if word.isupper() else "digit" if word.isdigit() else "mark"
    return " " * text.startswith(b" ") + sort


def _unwritten(frame: Frame, only_required: bool = False) -> Iterator[tuple[str, Place]]:
    for shape in frame.shapes[:1]:
        if isinstance(shape, Object):
            for key, place in shape.members.items():
                if key not in frame.seen and (key in shape.required or not only_required):
                    yield key, place


def _member(key: str, place: Place, syntax: Syntax, kind: Hashable, depth: int = 0) -> list[Guess]:
    return [Guess(kind, syntax.keys[0].write(key).encode()), *_opening(place, syntax, depth + 1)]


def _opening(place: Place, syntax: Syntax, depth: int = 0) -> list[Guess]:
    """How a value begins, up to its first real choice."""
    shape = place.shapes[0] if len(place.shapes) == 1 and depth < 4 else None
    if isinstance(shape, Text) or (
        isinstance(shape, Literals) and all(isinstance(v, str) for v in shape.values)
    ):
        return [_certain(syntax.strings[0].open)]
    lead, syntax = (syntax.others.open, syntax.nested) if depth else ("", syntax)
    if isinstance(shape, Array):
        return [Guess("items", f"{lead}[".encode()), *_opening(shape.item(0), syntax, depth + 1)]
    if isinstance(shape, Object) and shape.members:
        key = next((key for key in shape.members if key in shape.required), next(iter(shape.members)))
        kind = ("first key", bool(shape.required))
        return [_certain(lead + syntax.open), *_member(key, shape.members[key], syntax, kind, depth)]
    return []
