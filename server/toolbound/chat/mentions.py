"""What the conversation holds that a reply may repeat."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache, cached_property

from toolbound.chat.history import arguments_of
from toolbound.chat.relevance import stems
from toolbound.chat.request import Message
from toolbound_grammars.syntax import Quote

_SEARCHED = 200_000
_ASKED = 2000
_NEAR = 24
_NUMBER = re.compile(r"(?<![\w.,/:-])-?\d+(?:,\d{3})*(?:\.\d+)?(?![-/:]?\d)")
_TEXT = re.compile(
    r"""(?<!\w)(['"`])(?P<quoted>.{1,200}?)\1(?!\w)"""
    r"|(?P<code>\b\w+(?:[-./:@_]+\w+)+)"
    r"|(?<=[a-z,] )(?P<name>[A-Z]\w+(?: [A-Z]\w+)*)\b(?![-/])"
)


class Mentions:
    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._asked = next((m.text for m in reversed(messages) if m.role == "user"), "")[-_ASKED:]
        self.spelled = cache(self._spelled)

    def _spelled(self, quote: Quote) -> bytes:
        """The conversation, as such a string would spell it."""
        texts = [
            text
            for m in self._messages
            for text in (m.text, *(str(value) for call in m.calls for value in arguments_of(call).values()))
        ]
        return quote.content("\n".join(texts)[-_SEARCHED:]).encode()

    @cached_property
    def _stems(self) -> set[str]:
        return set(stems(self._asked))

    def _around(self, found: re.Match[str]) -> set[str]:
        before = re.split(r"\d|[,.;] ", self._asked[max(0, found.start() - _NEAR) : found.start()])[-1]
        return set(stems(before) + stems(self._asked[found.end() : found.end() + _NEAR])[:1])

    @cached_property
    def _numbers(self) -> list[tuple[str, Hashable, set[str]]]:
        return [
            (found[0].replace(",", ""), None, self._around(found)) for found in _NUMBER.finditer(self._asked)
        ]

    @cached_property
    def _texts(self) -> list[tuple[str, Hashable, set[str]]]:
        matches = (found for found in _TEXT.finditer(self._asked) if not _NUMBER.fullmatch(found[0]))
        return [(found[found.lastgroup or 0], found.lastgroup, self._around(found)) for found in matches]

    def speaks_of(self, name: str) -> bool:
        return not self._stems.isdisjoint(stems(name))

    def among(self, options: Sequence[str]) -> list[str]:
        return [
            option for option in options[:256] if (words := stems(option)) and self._stems.issuperset(words)
        ]

    def unused(self, key: str, is_number: bool, written: str) -> tuple[str, Hashable] | None:
        """The likeliest value that is not yet in `written`, and what sort of guess that is."""
        fresh, wanted = [], set(stems(key))
        left = Counter(_NUMBER.findall(written.replace(":", " ").replace(",", " ")))
        for value, sort, around in self._numbers if is_number else self._texts:
            left[value] -= 1
            if left[value] < 0 and (is_number or value not in written):
                fresh.append((value, sort, not wanted.isdisjoint(around)))
        if not fresh:
            return None
        value, sort, is_named = max(fresh, key=lambda each: each[2])
        return value, (sort, is_named, len(fresh) > 1)
