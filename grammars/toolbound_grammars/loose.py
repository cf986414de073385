"""Reads what a model wrote with no grammar to hold it, forgiving the slips that models make.

No schema is known here. The reader only finds out where a value ends and what it says.
"""

import math
import re
from contextlib import suppress
from decimal import Decimal
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from toolbound_grammars.reader import DEEPEST
from toolbound_grammars.schema import Json
from toolbound_grammars.syntax import JSON_STRING, PYTHON, WORDS, Quote, Syntax, held_back

CLOSERS = b"]})"
_BLANKS = re.compile(rb"\s*")
_NUMBER = re.compile(
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII
)
_IN_LIST = re.compile(rb'[^,\]})\n<"]*')
# Outside a list, a comma between digits belongs to the number.
_IN_OBJECT = re.compile(rb'(?:[^,\]})\n<"]|(?<=\d),(?=\d|\Z))*')
# An answer that is one number may run on into a sentence.
_ALONE = re.compile(rb"(?:\S|(?<=\d) (?=\d|\Z|hundred|thousand|[mb]illion))*")
_BARE_WITHIN: dict[type | None, re.Pattern[bytes]] = {list: _IN_LIST, dict: _IN_OBJECT, None: _ALONE}
_BARE_KEY = re.compile(rb"([^\s\"':=,<>{}()\[\]]+) *([:=]|\Z) *")
_VALID_ESCAPE = (
    rb"\\u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}|\\u(?![dD][89a-fA-F])[\da-fA-F]{4}"
    rb'|\\["\\bfnrt]'
)
_UNFINISHED_ESCAPE = re.compile(
    rb"\\(?:u[dD][89abAB][\da-fA-F]{2}(?:\\(?:u[\da-fA-F]{0,3})?)?|u[\da-fA-F]{0,3}|x[\da-fA-F]?)?\Z"
)


class Heard(Enum):
    """How much of the model's text there is."""

    SO_FAR = auto()
    """More can be had."""
    ALL = auto()
    """The model has ended its turn."""
    ENOUGH = auto()
    """No more will be asked for."""


class Unfinished(Exception):
    """More text is needed."""


class Malformed(Exception):
    """The text is no value at all."""


class Reading(NamedTuple):
    value: Json
    literal: str | None
    """A scalar as it was written, without its quotes: `02134` where the value is 2134."""
    end: int


def scalar(text: str) -> Json:
    """The number, boolean or null that the text spells, or else the text."""
    for word, value in WORDS.items():
        if text.lower() == word.lower():
            return value
    if not _NUMBER.fullmatch(text) or len(text) > 400:
        return text
    number = Decimal(text.replace(",", ""))
    if math.isinf(number):
        return text
    return int(number) if number == number.to_integral_value() else float(number)


@cache
def _string_body(mark: bytes) -> re.Pattern[bytes]:
    """A quotation mark ends a string only before something that can follow one."""
    sequel = rb"\s*(?:[,<\]})]|\Z)| *\n|\s+" + mark
    return re.compile(rb"(?:[^%s\\]+|\\.?|%s(?!%s))*+" % (mark, mark, sequel), re.DOTALL)


@cache
def _escapes(mark: bytes) -> re.Pattern[bytes]:
    own = rb"\\/" if mark == b'"' else rb"\\'|\\x[\da-fA-F]{2}"
    kept = b"|".join([_VALID_ESCAPE, own, _UNFINISHED_ESCAPE.pattern])
    return re.compile(rb"(%s)|\\'|[\\\x00-\x1f%s]" % (kept, mark))


def escaped(content: bytes, quote: Quote) -> bytes:
    """A string's content with the escapes that the model left out, as in `C:\\data` or a raw line break."""

    def mend(found: re.Match[bytes]) -> bytes:
        return found[1] or quote.content(found[0].decode()[-1]).encode()

    return _escapes(quote.open.encode()).sub(mend, content)


class LooseReader:
    """Each method takes the offset to read from, and raises Unfinished or Malformed."""

    def __init__(self, text: bytes, heard: Heard) -> None:
        self.text, self._heard = text, heard
        self.is_cut = False
        """Whether something was taken as it stood, because no more of it was asked for."""

    def need_more(self) -> None:
        if self._heard is Heard.SO_FAR:
            raise Unfinished
        self.is_cut = self._heard is Heard.ENOUGH

    def skip_blanks(self, at: int) -> int:
        at = _end_of(_BLANKS, self.text, at)
        if at == len(self.text):
            self.need_more()
        return at

    def skip_comma(self, at: int) -> int:
        at = self.skip_blanks(at)
        return self.skip_blanks(at + 1) if self.text.startswith(b",", at) else at

    def after(self, expected: str, at: int) -> int | None:
        """The offset past `expected`, if that stands at `at`."""
        wanted = expected.encode()
        if self.text.startswith(wanted, at):
            return at + len(wanted)
        if wanted.startswith(self.text[at : at + len(wanted)]):
            self.need_more()
        return None

    def after_closer(self, syntax: Syntax, at: int) -> int | None:
        """Any closing bracket closes a container, and so does the end of the turn."""
        if at == len(self.text):
            return at
        if self.text[at] in CLOSERS:
            return at + 1
        return self.after(syntax.close.strip(), at)

    def value(self, syntax: Syntax, at: int, within: type | None = dict, depth: int = 0) -> Reading:
        """`within` is the type of the enclosing value."""
        if depth > DEEPEST:
            raise Malformed
        if syntax.others.close:
            return self._tagged(syntax, at)
        at = self.skip_blanks(at)
        for quote in (*syntax.strings, *PYTHON.strings):
            if (start := self.after(quote.open, at)) is not None:
                return self.string(quote, start)
        if self.text[at : at + 1] in (b"[", b"{"):
            return self.container(syntax.nested, at, depth)
        end = _end_of(_BARE_WITHIN[within], self.text, at)
        if end == len(self.text):
            self.need_more()
        literal = self.text[at:end].decode(errors="replace").rstrip().rstrip(",")
        if not any(character.isalnum() for character in literal) and literal != "-":
            raise Malformed
        return Reading(scalar(literal), literal, min(end, at + len(literal.encode())))

    def _tagged(self, syntax: Syntax, at: int) -> Reading:
        """Between tags everything is text at first."""
        end = syntax.others.close.lstrip()
        other = Quote(syntax.others.open, end, pad=syntax.others.close.removesuffix(end))
        for quote in sorted((*syntax.strings, other), key=lambda each: -len(each.open)):
            if (start := self.after(quote.open, at)) is not None:
                return self.string(quote, start)
        raise Malformed

    def string(self, quote: Quote, start: int) -> Reading:
        """`start` is where the content begins."""
        content_end, end = self.string_end(quote, start)
        if quote.escapes:
            self.skip_blanks(end)
        elif end == content_end:
            self.need_more()
            content_end = max(start, end - held_back(self.text, [ending[:-1] for ending in quote.endings]))
        content = self.text[start:content_end].decode(errors="replace").encode()
        if quote.escapes:
            content = escaped(content + b" ", quote)[:-1]  # the blank ends an unfinished escape
        value = quote.read(content)
        return Reading(value, value, end)

    def string_end(self, quote: Quote, start: int) -> tuple[int, int]:
        """Where the content and the string end, as far as the text goes."""
        if quote.escapes:
            content_end = _end_of(_string_body(quote.open.encode()), self.text, start)
            return content_end, min(content_end + 1, len(self.text))
        closer = quote.closer.search(self.text, start)
        return closer.span() if closer else (len(self.text), len(self.text))

    def key(self, syntax: Syntax, at: int) -> Reading:
        """Its end is where the value begins."""
        if syntax.others.close:
            [quote] = syntax.keys
            if (start := self.after(quote.open.lstrip(), at)) is None:
                raise Malformed
            return self.string(quote, start)
        for quote in (JSON_STRING, PYTHON.strings[0]):
            if (start := self.after(quote.open, at)) is not None:
                end = _end_of(quote.body, self.text, start)
                colon = self.skip_blanks(min(end + 1, len(self.text)))
                key = LooseReader(self.text[start:end], Heard.ALL).string(quote, 0).value
                has_colon = self.text[colon : colon + 1] in (b":", b"=")
                return Reading(key, key, self.skip_blanks(colon + 1) if has_colon else colon)
        if not (found := _BARE_KEY.match(self.text, at)):
            raise Malformed
        key = found[1].decode(errors="replace")
        return Reading(key, key, self.skip_blanks(found.end()))

    def container(self, syntax: Syntax, start: int, depth: int = 0) -> Reading:
        """`start` is at its opening bracket."""
        is_list = self.text.startswith(b"[", start)
        items: list[Json] = []
        members: dict[str, Json] = {}
        end = start + 1
        with suppress(Malformed):  # what came before that still says what was meant
            while (closed := self.after_closer(syntax, at := self.skip_comma(end))) is None:
                if is_list:
                    item, _, end = self.value(syntax, at, list, depth + 1)
                    if not (self.is_cut and items):
                        items.append(item)
                else:
                    key = self.key(syntax, at)
                    members[key.value], _, end = self.value(syntax, key.end, dict, depth + 1)
            return Reading(items if is_list else members, None, closed)
        self.is_cut = True
        return Reading(items if is_list else members, None, end)


def _end_of(pattern: re.Pattern[bytes], text: bytes, start: int) -> int:
    found = pattern.match(text, start)
    assert found, "the pattern matches empty text too"
    return found.end()
