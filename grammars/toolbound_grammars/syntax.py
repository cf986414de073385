"""How arguments are spelled. One record drives the grammar, the reader and the writer."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property

from toolbound_grammars.numbers import plain
from toolbound_grammars.patterns import escapes_within
from toolbound_grammars.schema import Json
from toolbound_grammars.validation import exact

JSON_WORDS = ("true", "false", "null")
PYTHON_WORDS = ("True", "False", "None")
_WORD_VALUES = (True, False, None)
WORDS = dict(zip(JSON_WORDS + PYTHON_WORDS, _WORD_VALUES * 2, strict=True))
_PYTHON_ONLY = re.compile(rb'\\.|"', re.DOTALL)
_AS_JSON = {b"\\'": b"'", b'"': b'\\"', b"\\x": b"\\u00"}


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def held_back(text: bytes, markers: Iterable[bytes]) -> int:
    """The length of the longest end of `text` that one of the markers begins with."""
    sizes = (
        n
        for marker in markers
        for n in range(1, min(len(marker), len(text)) + 1)
        if text.endswith(marker[:n])
    )
    return max(sizes, default=0)


@cache
def _escape_table(mark: str) -> dict[int, str]:
    return str.maketrans(escapes_within(mark))


@dataclass(frozen=True)
class Quote:
    """What stands around a string or a key."""

    open: str
    close: str
    escapes: bool = False
    """Whether backslashes escape; `open` is then the quotation mark. Otherwise the content is raw."""
    pad: str = ""
    """Blanks before `close` that are no part of the value, and that a model may leave out."""
    followers: str = ""
    """If given, `close` ends the string only before one of these characters."""

    @cached_property
    def endings(self) -> tuple[bytes, ...]:
        """Each text that shows that the string is over."""
        ends = [self.close + follower for follower in self.followers] or [self.close]
        return tuple(dict.fromkeys((pad + end).encode() for pad in (self.pad, "") for end in ends))

    @cached_property
    def closer(self) -> re.Pattern[bytes]:
        """Finds the end of raw content."""
        ahead = f"(?=[{re.escape(self.followers)}])" if self.followers else ""
        return re.compile(f"(?:{re.escape(self.pad)})?{re.escape(self.close)}{ahead}".encode())

    @cached_property
    def body(self) -> re.Pattern[bytes]:
        """Matches escaped content."""
        return re.compile(rb"(?:[^%s\\]+|\\.)*+" % self.open.encode(), re.DOTALL)

    def content(self, text: str) -> str:
        return text.translate(_escape_table(self.open)) if self.escapes else text

    def write(self, text: str) -> str:
        return self.open + self.content(text) + self.pad + self.close

    def read(self, content: bytes) -> str:
        if not self.escapes:
            return content.decode()
        if self.open != '"':
            content = _PYTHON_ONLY.sub(lambda found: _AS_JSON.get(found[0], found[0]), content)
        return str(json.loads(b'"%s"' % content))


JSON_STRING = Quote('"', '"', escapes=True)
_PYTHON_STRING = Quote("'", "'", escapes=True)


@dataclass(frozen=True)
class Syntax:
    """An object is `open KEY VALUE (comma KEY VALUE)* close`. The usual spelling is listed first."""

    open: str = "{"
    close: str = "}"
    comma: str = ", "
    keys: tuple[Quote, ...] = (replace(JSON_STRING, close='": '),)
    strings: tuple[Quote, ...] = (JSON_STRING,)
    others: Quote = Quote("", "")
    """Around a value that is not a string."""
    words: tuple[tuple[str, str, str], ...] = (JSON_WORDS,)
    inner: "Syntax | None" = None
    """For arrays and objects among the arguments, if they are spelled another way than the arguments."""

    @property
    def nested(self) -> "Syntax":
        return self.inner or self

    def is_undecided(self, quote: Quote) -> bool:
        """Whether only the schema tells such a string from another value."""
        return quote.open == self.others.open

    def spellings(self, value: Json) -> list[str]:
        """Of a scalar that is not a string."""
        if value is None or isinstance(value, bool):
            return [words[_WORD_VALUES.index(value)] for words in self.words]
        return [plain(exact(value)) if isinstance(value, float) else str(value)]

    def write(self, value: Json) -> str:
        if isinstance(value, dict):
            members = (self.keys[0].write(key) + self.member(member) for key, member in value.items())
            return self.open + self.comma.join(members) + self.close
        if isinstance(value, list):
            return "[" + self.comma.join(map(self.member, value)) + "]"
        return self.member(value)

    def member(self, value: Json) -> str:
        if isinstance(value, str):
            fitting = (q for q in self.strings if q.escapes or not q.closer.search(value.encode()))
            return next(fitting, self.strings[0]).write(value)
        is_container = isinstance(value, list | dict)
        return self.others.write(self.nested.write(value) if is_container else self.spellings(value)[0])


JSON = Syntax()
COMPACT_JSON = Syntax(comma=",", keys=(replace(JSON_STRING, close='":'),))
PYTHON = Syntax(
    keys=(replace(_PYTHON_STRING, close="': "), *JSON.keys),
    strings=(_PYTHON_STRING, JSON_STRING),
    words=(PYTHON_WORDS, JSON_WORDS),
)
GEMMA = Syntax(
    comma=",", keys=(Quote("", ":"),), strings=(Quote('<|"|>', '<|"|>'),), words=(JSON_WORDS, PYTHON_WORDS)
)
PYTHON_CALL = replace(PYTHON, open="(", close=")", keys=(Quote("", "="),), inner=PYTHON)
RAW_PYTHON_CALL = replace(PYTHON_CALL, strings=(Quote("'", "'", followers=",)"), JSON_STRING))


def tagged(
    key: tuple[str, str], end: str, close: str, opens: tuple[str, str] = ("", ""), inner: Syntax = JSON
) -> Syntax:
    """A pair of tags for each argument. `opens` begin a string and any other value, and `end` ends both."""
    tag = end.lstrip()
    return Syntax(
        open="",
        close=close,
        comma="",
        keys=(Quote(*key),),
        strings=(Quote(opens[0], tag, pad=end.removesuffix(tag)),),
        others=Quote(opens[1], end),
        words=(JSON_WORDS, PYTHON_WORDS),
        inner=inner,
    )


def with_cdata(syntax: Syntax) -> Syntax:
    [quote] = syntax.strings
    cdata = Quote(quote.open + "<![CDATA[", "]]>" + quote.pad + quote.close)
    return replace(syntax, strings=(quote, cdata))
