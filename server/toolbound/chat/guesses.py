"""Guesses at how a reply goes on: the call frame, a name, the next key, values from the conversation."""

import re
from collections.abc import Hashable, Iterator
from functools import cached_property
from os.path import commonprefix
from typing import NamedTuple

from toolbound.chat.mentions import Mentions
from toolbound.chat.relevance import ranked
from toolbound.chat.request import Request
from toolbound_grammars import Constraint, Dialect
from toolbound_grammars.bounds import string_constants, takes_numbers, takes_strings
from toolbound_grammars.dialects import filled
from toolbound_grammars.parser import Phase
from toolbound_grammars.reader import Frame, Kind
from toolbound_grammars.shapes import Array, Object, Place, Shape
from toolbound_grammars.syntax import Syntax

_COPY_UNIT = re.compile(rb" ?(?:[A-Za-z\x80-\xff]+|\\.|.)", re.DOTALL)
_LONGEST_COPY = 64
_LONGEST_CHAIN = 48
_RECENT = 2000


class Guess(NamedTuple):
    kind: Hashable
    """Guesses of one kind are right about equally often. None is text that follows from what precedes it."""
    text: bytes
    prior: float = 0.6
    """The hit rate until one is learned."""
    is_free: bool = False
    """Whether each of its tokens is a choice, and not only the first."""


def _certain(text: str) -> Guess:
    return Guess(None, text.encode())


def _remaining(guesses: list[Guess], written: bytes) -> list[Guess]:
    """What is left of the guesses after `written`; nothing if that went another way."""
    if not b"".join(guess.text for guess in guesses).startswith(written):
        return []
    for index, guess in enumerate(guesses):
        if len(written) < len(guess.text) or not written:
            if written and guess.kind:
                guess = Guess((guess.kind, "begun"), guess.text, max(guess.prior, 0.8), guess.is_free)
            return [guess._replace(text=guess.text[len(written) :]), *guesses[index + 1 :]]
        written = written[len(guess.text) :]
    return []


class _Chain:
    """Writes on through a call for as long as it has a guess. Each method says whether it reached its end."""

    def __init__(self, mentions: Mentions, constraint: Constraint, end: int, *guesses: Guess) -> None:
        self._mentions, self._constraint, self.guesses = mentions, constraint, list(guesses)
        self._before = constraint.text[max(0, end - _RECENT) : end]

    def _unused(self, key: str, is_number: bool) -> tuple[str, Hashable] | None:
        written = self._before + b"".join(guess.text for guess in self.guesses)
        return self._mentions.unused(key, is_number, written.decode(errors="replace"))

    def value(self, place: Place, syntax: Syntax, key: str, is_root: bool = False) -> bool:
        shapes, add = place.shapes, self.guesses.append
        if len(self.guesses) > _LONGEST_CHAIN or not shapes:
            return False
        if is_root or isinstance(shapes[0], Array | Object):
            around = ("", "") if is_root else (syntax.others.open, syntax.others.close)
            is_whole = not shapes[1:] and self._container(
                shapes[0], around[0], syntax if is_root else syntax.nested, key
            )
            add(_certain(around[1] * is_whole))
            return is_whole
        quote = syntax.strings[0] if takes_strings(shapes) else syntax.others
        add(Guess("open", quote.open.encode(), 0.8) if shapes[1:] else _certain(quote.open))
        if constants := string_constants(shapes):
            found = next(iter(self._mentions.among(constants)), None)
            add(
                Guess(
                    ("enum", bool(found)),
                    quote.content(found or constants[0]).encode(),
                    0.8 if found else 0.3,
                )
            )
            add(_certain(quote.pad + quote.close))
        elif not (takes_strings(shapes) or takes_numbers(shapes)):
            add(Guess("word", quote.write(syntax.words[0][0]).removeprefix(quote.open).encode()))
        elif mention := self._unused(key, not takes_strings(shapes)):
            text = quote.write(mention[0]).removeprefix(quote.open).encode()
            add(Guess(("mention", mention[1]), text, 0.45 if takes_strings(shapes) else 0.7, is_free=True))
        else:
            return False
        return True

    def _container(self, shape: Shape, lead: str, syntax: Syntax, key: str) -> bool:
        if isinstance(shape, Object):
            self.guesses.append(_certain(lead + syntax.open))
            return self.members(shape, frozenset(), syntax)
        if isinstance(shape, Array):
            self.guesses.append(Guess("items", f"{lead}[".encode(), 0.9))
            self.value(shape.item(0), syntax, key)
        return False

    def members(self, shape: Object, seen: frozenset[object], syntax: Syntax, begun: bytes = b"") -> bool:
        """`begun` is the start of the next key."""
        is_first, keys = not seen, [key for key in shape.members if key not in seen][:_LONGEST_CHAIN]
        has_skipped = False
        for key in keys:
            is_required, written = key in shape.required, syntax.keys[0].write(key)
            is_named = self._mentions.speaks_of(key)
            is_fed = takes_numbers(shape.members[key].shapes) and self._unused(key, True) is not None
            if not (written.encode().startswith(begun) if begun else is_required or is_named or is_fed):
                has_skipped = True
                continue
            lead = syntax.comma * (not is_first) + syntax.keys[0].open
            if is_required or begun:
                self.guesses.append(Guess("more", lead.encode(), 0.9) if not is_first else _certain(lead))
                written = written.removeprefix(syntax.keys[0].open)
            else:
                written = syntax.comma * (not is_first) + written
            kind = ("key", is_required, is_required or (is_named, is_fed), has_skipped)
            self.guesses.append(Guess(kind, written.encode(), 0.9 if is_required else 0.6))
            if not self.value(shape.members[key], syntax, key):
                return False
            is_first, begun = False, b""
        self.guesses.append(
            Guess(("close", has_skipped), syntax.close.encode(), 0.7 if has_skipped else 0.95)
        )
        return True

    def after_value(self, container: Frame | None, begun: bytes = b"") -> list[Guess]:
        for frame in container.outwards() if container else ():
            shape = frame.shapes[0] if frame.shapes else None
            if not isinstance(shape, Object):
                return [*self.guesses, Guess(("next item", min(frame.size, 2)), b",")]
            if not self.members(shape, frame.seen, frame.syntax, begun):
                return self.guesses
            self.guesses.append(_certain(frame.parent.syntax.others.close if frame.parent else ""))
            begun = b""
        if dialect := self._constraint.reply.dialect:
            both = [dialect.closing, dialect.closing if dialect.between is None else dialect.between]
            self.guesses.append(_certain(filled(commonprefix(both), len(self._constraint.position.calls), 0)))
        return self.guesses


class Guesser:
    def __init__(self, request: Request) -> None:
        self._request, self._mentions = request, Mentions(request.messages)

    @cached_property
    def _likely_tools(self) -> list[str]:
        return [tool.name for tool in ranked(self._request.tools, self._request.messages)]

    def chains(self, constraint: Constraint) -> list[list[Guess]]:
        """Rival continuations. In each, a guess counts only if those before it are right."""
        position, reply = constraint.position, constraint.reply
        if position.frame:
            chains = list(self._in_value(constraint, position.frame))
        elif reply.dialect and reply.callees and not (position.phase is Phase.TEXT and position.offset):
            chains = [
                _remaining(self._call(constraint, reply.dialect), constraint.text[position.calls_end :])
            ]
        else:
            return []
        return [chain for chain in chains if any(guess.text for guess in chain)]

    def _call(self, constraint: Constraint, dialect: Dialect) -> list[Guess]:
        reply, position = constraint.reply, constraint.position
        called, count = {call.name for call in position.calls}, len(position.calls)
        if called:
            opening = Guess("another", filled(dialect.between or "", count - 1, count).encode(), 0.4)
        else:
            text = dialect.opening.lstrip() if position.calls_end else dialect.opening
            role = self._request.messages[-1].role
            opening = Guess(
                ("call", role, reply.must_call), text.encode(), 0.8 if role == "user" else 0.4, True
            )
        written = constraint.text[position.calls_end + len(opening.text) :]
        name_close = filled(dialect.name_close, count, count)
        names = [
            n
            for n in self._likely_tools
            if n in reply.by_name and (n + name_close).encode().startswith(written)
        ]
        if not (name := min(names, key=called.__contains__, default=None)) or not opening.text:
            return []
        head = (name + name_close).encode()
        guess = Guess(("name", min(len(names), 4), bool(called)) if names[1:] else None, head, 0.75)
        chain = _Chain(self._mentions, constraint, position.calls_end, opening, guess)
        if self._request.catalogue:
            return chain.guesses  # the prompt changes once the name is known
        is_whole = chain.value(reply.by_name[name].arguments.root, dialect.syntax, "", is_root=True)
        return chain.after_value(None) if is_whole else chain.guesses

    def _in_value(self, constraint: Constraint, frame: Frame) -> Iterator[list[Guess]]:
        text, parent = constraint.text, frame.parent

        def chain_from(end: int, *guesses: Guess) -> _Chain:
            return _Chain(self._mentions, constraint, end, *guesses)

        if frame.kind in (Kind.KEY, Kind.OBJECT):
            container = parent if parent and frame.kind is Kind.KEY else frame
            begun = text[frame.start :] if frame.kind is Kind.KEY else b""
            chain, written = chain_from(container.mark).after_value(container, begun), text[container.mark :]
            yield _remaining(chain, written) or _remaining(
                [_certain(frame.syntax.others.close), *chain], written
            )
        elif frame.kind is not Kind.ARRAY and frame.places:
            comma = frame.syntax.comma * (frame.kind is Kind.AWAITED and text.startswith(b",", frame.start))
            whole = chain_from(frame.start, _certain(comma))
            is_whole = whole.value(
                frame.places[0],
                frame.syntax,
                parent.key if parent else "",
                not parent and frame.kind is Kind.AWAITED,
            )
            yield _remaining(whole.after_value(parent) if is_whole else whole.guesses, text[frame.start :])
        is_string = frame.kind is Kind.STRING
        if frame.kind in (Kind.STRING, Kind.BARE) and (
            content := text[frame.mark if is_string else frame.start :]
        ):
            copy, follower = self._copy(content, is_string, self._mentions.spelled(frame.quote))
            yield copy
            quote = frame.quote if is_string else frame.syntax.others
            ending = Guess(("end", is_string, follower), (quote.pad + quote.close).encode(), 0.4)
            begun = text[constraint.position.offset :] if is_string else b""
            yield _remaining(chain_from(len(text), ending).after_value(parent), begun)

    def _copy(self, content: bytes, is_string: bool, conversation: bytes) -> tuple[list[Guess], str]:
        """How the value went on where it last stood in the conversation, and what sort of text that is."""
        needle = content[-48:]
        if is_string:
            at = conversation.rfind(needle)
            if at < 0 and len(needle) > 12:  # the value has left its source, as an edit does, and come back
                needle = needle[-12:]
                at = conversation.rfind(needle)
        else:
            found = re.search(rb"(?<![\d.])" + re.escape(needle), conversation)
            at = found.start() if found else -1
        if at < 0:
            return [], "unseen"
        rest = conversation[at + len(needle) : at + len(needle) + 8 * _LONGEST_COPY]
        if not is_string:
            digits = re.split(rb"[^\d.]|\.(?!\d)", rest, maxsplit=1)[0]
            return ([Guess("digits", digits, 0.8, True)], "digit") if digits else ([], "other")
        guesses, matched = [], len(needle)
        for unit in _COPY_UNIT.findall(rest)[:_LONGEST_COPY]:
            run = min(matched // 16, 3)
            guesses.append(Guess(("copy", run, _sort_of(unit)), unit, (0.6, 0.85, 0.93, 0.97)[run], True))
            matched += len(unit)
        return guesses, _sort_of(rest[:2])


def _sort_of(text: bytes) -> str:
    word = text.lstrip(b" ")[:1]
    sort = "lower" if word.islower() else "upper" if word.isupper() else "digit" if word.isdigit() else "mark"
    return " " * text.startswith(b" ") + sort
