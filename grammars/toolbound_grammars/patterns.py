"""ECMA-262 patterns, parsed once and spelled for the `regex` module and for llguidance."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import regex

from toolbound_grammars import deadline

_ESCAPE = (
    r"\\(?:[pP]\{[\w=]+\}|u\{[\da-fA-F]+\}|u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}"
    r"|u[\da-fA-F]{4}|x[\da-fA-F]{2}|c[A-Za-z]|.)"
)
_TOKEN = re.compile(
    r"(?P<reference>\\k<\w+>|\\[1-9]\d*)|(?P<boundary>\\[bB])|(?P<start>\^|\\A)|(?P<end>\$|\\[Zz])"
    r"|(?P<open>\((?:\?(?::|<?[=!]|P?<\w+>))?)|(?P<close>\))|(?P<bar>\|)"
    r"|(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})\??)"
    rf"|(?P<chars>\[(?:\\.|[^\]\\])*\]|{_ESCAPE}|.)",
    re.DOTALL | re.ASCII,
)
_CLASS_ITEM = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL | re.ASCII)
_SETS = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t-\r\u0020\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
}
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8, "0": 0}
_EVERY = r"\u0000-\U0010ffff"
_LOOKS = ("(?=", "(?!", "(?<=", "(?<!")
_SECONDS_PER_SEARCH = 0.5
_MOST_REPEATS = 100_000  # the `regex` module writes out a repeat's minimum when it compiles

Spelling = Callable[[str], str]


def raw(chars: str) -> str:
    return chars


def escapes_within(mark: str) -> dict[str, str]:
    """The characters that a string between such quotation marks cannot hold, and how it spells them."""
    return {char: json.dumps(char)[1:-1] for char in [*map(chr, range(32)), "\\"]} | {mark: "\\" + mark}


@lru_cache(maxsize=4096)
def quoted(chars: str, mark: str) -> str:
    """A regex for the ways in which an escaped string spells the characters of a set."""
    members = regex.compile(chars, regex.V1)
    escapes = [
        each.replace("\\", r"\\") for char, each in escapes_within(mark).items() if members.match(char)
    ]
    if not escapes:
        return chars
    return "(?:" + "|".join([rf"[{chars}&&[^{mark}\\\u0000-\u001f]]", *escapes]) + ")"


def any_character(spell: Spelling) -> str:
    return spell(f"[{_EVERY}]")


@dataclass
class _Item:
    kind: str
    text: str
    repeat: str = ""
    branches: list[list["_Item"]] = field(default_factory=list)

    @property
    def is_look(self) -> bool:
        return self.kind == "open" and self.text in _LOOKS


class Pattern:
    """Raises ValueError for a source that is not a pattern."""

    def __init__(self, source: str) -> None:
        deadline.check()
        self.source = source
        # Not ECMA-262, but pydantic passes it on from Python.
        self._flags = "(?i)" * source.startswith("(?i)")
        self._branches = _parse(_TOKEN.finditer(source, len(self._flags)), nested=False)
        if _written_out(self._branches) > _MOST_REPEATS:
            raise ValueError(f"it asks for more than {_MOST_REPEATS} repetitions")
        try:
            self._compiled = regex.compile(self._flags + _for_python(self._branches), regex.V1)
        except regex.error as error:
            raise ValueError(str(error).partition(" at position")[0]) from None

    def __repr__(self) -> str:
        return repr(self.source)

    def search(self, text: str) -> bool:
        """Raises TimeoutError. Other threads run meanwhile."""
        deadline.check()
        return self._compiled.search(text, timeout=_SECONDS_PER_SEARCH, concurrent=True) is not None

    def terminal(self, spell: Spelling, anchored: bool = False) -> tuple[str, bool]:
        """A Lark expression for all matching texts, and whether it admits no others."""
        writer = _TerminalWriter(spell, self._flags)
        return writer.top(self._branches, not anchored), writer.exact


def _parse(tokens: Iterator[re.Match[str]], nested: bool) -> list[list[_Item]]:
    branches: list[list[_Item]] = [[]]
    for token in tokens:
        kind, text, items = token.lastgroup or "", token[0], branches[-1]
        if kind == "close":
            if not nested:
                raise ValueError("unbalanced ')'")
            return branches
        if kind == "bar":
            branches.append([])
        elif kind == "repeat":
            if not items or items[-1].repeat:
                raise ValueError(f"nothing to repeat at position {token.start()}")
            items[-1].repeat = text
        elif kind == "open":
            items.append(_Item(kind, text, branches=_parse(tokens, nested=True)))
        else:
            items.append(_Item(kind, _character_set(text) if kind == "chars" else text))
    if nested:
        raise ValueError("missing ')'")
    return branches


def _character_set(text: str) -> str:
    """A bracketed set that the `regex` module and Rust's regex crate read alike."""
    if text == ".":
        return r"[^\n\r\u2028\u2029]"
    if text in ("[", "\\"):
        raise ValueError(f"unfinished {text!r}")
    if not text.startswith("["):
        return f"[{_member(text)}]"
    negated = text.startswith("[^")
    members = []
    for first, last in _CLASS_ITEM.findall(text[1 + negated : -1]):
        ends = [_member(end) for end in (first, last) if end]
        is_range = not any(end.startswith("[") for end in ends)
        members.append(("-" if is_range else _member("-")).join(ends))
    if not members:
        members, negated = [_EVERY], not negated
    return f"[{'^' * negated}{''.join(members)}]"


def _member(text: str) -> str:
    letter, rest = text[1:2], text[2:]
    if letter.lower() in _SETS:
        return f"[{'^' * letter.isupper()}{_SETS[letter.lower()]}]"
    if letter in ("p", "P") and rest:
        return f"[{text}]"
    if letter in ("u", "x") and rest:
        code = ord(json.loads(f'"{text}"')) if "\\" in rest else int(rest.strip("{}"), 16)
    elif letter == "c" and rest:
        code = ord(rest) % 32
    else:
        code = _CONTROLS.get(letter, ord(text[-1]))
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\U{code:08x}"


def _written_out(branches: list[list[_Item]]) -> int:
    total = 0
    for item in (item for items in branches for item in items):
        least = re.match(r"\{(\d+)", item.repeat)
        total += max(1, int(least[1]) if least else 1) * max(1, _written_out(item.branches))
    return total


def _for_python(branches: list[list[_Item]]) -> str:
    def spelled(item: _Item) -> str:
        match item.kind:
            case "open":
                return f"{item.text}{_for_python(item.branches)})"
            case "end":
                return r"\Z"
            case "boundary":
                return f"(?a:{item.text})"
            case "reference":
                return "\\g<{}>".format(item.text.removeprefix("\\").removeprefix("k").strip("<>"))
        return item.text

    return "|".join("".join(spelled(item) + item.repeat for item in items) for items in branches)


class _TerminalWriter:
    """What llguidance's regexes lack is left out, which only ever admits more."""

    def __init__(self, spell: Spelling, flags: str) -> None:
        self._spell, self._flags, self.exact = spell, flags, True
        self._anything = any_character(spell) + "*"

    def top(self, branches: list[list[_Item]], searched: bool) -> str:
        return "(" + " | ".join(self._top_branch(items, searched) for items in branches) + ")"

    def _top_branch(self, items: list[_Item], searched: bool) -> str:
        """Lookaheads at an anchored start become intersections."""
        head = 0
        while head < len(items) and (items[head].kind == "start" or items[head].text in _LOOKS[:2]):
            head += 1
        if searched and not any(item.kind == "start" for item in items[:head]):
            return f"/{self._flags}(?:{self._branch(items, True, True)})/"
        parts = [f"/{self._flags}(?:{self._branch(items[head:], False, searched)})/"]
        for look in (item for item in items[:head] if item.is_look):
            inner = _TerminalWriter(self._spell, self._flags)
            ahead = f"/{self._flags}{inner._group(look.branches, False, True)}/"
            self.exact &= inner.exact and not look.repeat
            if not look.repeat and (look.text == "(?=" or inner.exact):
                parts.append("~" * (look.text == "(?!") + ahead)
        return " & ".join(parts)

    def _group(self, branches: list[list[_Item]], left: bool | None, right: bool | None) -> str:
        return "(?:" + "|".join(self._branch(items, left, right) for items in branches) + ")"

    def _branch(self, items: list[_Item], left: bool | None, right: bool | None) -> str:
        """`left` and `right` say whether any text may stand on that side; None is the pattern's middle."""
        while items and left is not None and items[0].kind == "start":
            items, left = items[1:], False
        while items and right is not None and items[-1].kind == "end":
            items, right = items[:-1], False
        if not items:
            return self._anything * bool(left or right)
        last = len(items) - 1
        return "".join(
            self._item(item, left if index == 0 else None, right if index == last else None)
            for index, item in enumerate(items)
        )

    def _item(self, item: _Item, left: bool | None, right: bool | None) -> str:
        if item.kind == "open" and not item.is_look:
            if not item.repeat:
                return self._group(item.branches, left, right)
            body = self._group(item.branches, None, None)
        elif item.kind == "chars":
            body = self._spell(item.text)
        else:
            self.exact = False
            body = f"(?:{self._anything * (item.kind == 'reference')})"
        greedy = item.repeat[:1] + item.repeat[1:].removesuffix("?")
        return self._anything * bool(left) + body + greedy + self._anything * bool(right)
