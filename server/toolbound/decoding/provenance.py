"""Whether a value stands in the conversation. It needs no model."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property

from toolbound.chat.history import MALFORMED, arguments_of
from toolbound.chat.relevance import COMMON, stems
from toolbound.chat.request import Message
from toolbound.decoding.policy import SCHEMA_WORDS, is_prose, only_repeats_items
from toolbound.decoding.respelling import folded
from toolbound_grammars.bounds import takes_numbers
from toolbound_grammars.conflicts import Conflict, Subject
from toolbound_grammars.loose import scalar
from toolbound_grammars.schema import TYPES, Json, identity
from toolbound_grammars.syntax import to_json

# Chinese, Japanese and Thai have no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|\d+|[^\W\d_\u0e00-\u0e7f\u3040-\u9fff]+")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*", re.ASCII)
_GROUPED = re.compile(r"\d+(?:(?:\) ?| \(|[- ])\d+)+", re.ASCII)  # 555-0134
_QUOTES = "\"'`\u201c\u201d\u2018\u2019\u00ab\u00bb"
_TELLING_DIGITS = 3


def _words(text: str) -> list[str]:
    return [word.lstrip("0") or "0" for word in _WORD.findall(text.casefold())]


def _leaves(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _leaves(member)
    else:
        yield value


def _without_schemas(value: Json) -> Json:
    """A weak model copies schemas in place of values, and their words then only happen to be the user's."""
    if not isinstance(value, dict):
        return value
    if value.get("type") in TYPES or isinstance(value.get("enum"), list) or "$ref" in value:
        return {}
    return {key: _without_schemas(member) for key, member in value.items()}


def has_arrived(parts: Sequence[Json], sent: Json) -> bool:
    """Whether each of the parts is one of the values in `sent`, but for its spelling."""

    def plain(value: Json) -> Hashable:
        meant = scalar(value.strip()) if isinstance(value, str) else value
        return folded(meant) if isinstance(meant, str) else identity(meant)

    return {*map(plain, _leaves(list(parts)))} <= {*map(plain, _leaves(sent))}


class Provenance:
    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages

    @cached_property
    def _text(self) -> str:
        calls = (call for message in self._messages for call in message.calls)
        whole = [each for each in map(arguments_of, calls) if MALFORMED not in each]
        arguments = map(str, _leaves(whole))
        return "\n".join([*(message.text for message in self._messages), *arguments])

    @cached_property
    def _words(self) -> list[str]:
        return _words(self._text)

    @cached_property
    def _distinct_words(self) -> set[str]:
        return set(self._words)

    @cached_property
    def _spaced_words(self) -> str:
        return f" {' '.join(self._words)} "

    @cached_property
    def _numbers(self) -> set[Decimal]:
        """Each in every reading, because a comma groups digits, ends the whole part or separates a list."""
        numbers = set()
        for written in set(_NUMBER.findall(self._text)):
            readings = [
                written.replace(",", ""),
                written.replace(".", "").replace(",", "."),
                *written.split(","),
            ]
            numbers |= {Decimal(reading) for reading in readings if reading.count(".") < 2}
        return numbers | {Decimal(re.sub(r"\D", "", written)) for written in _GROUPED.findall(self._text)}

    def is_given(self, conflict: Conflict) -> bool:
        """Whether what the model wanted comes from the conversation, as far as its letters show."""
        if conflict.subject is Subject.NAME:
            return self._is_meant_name(conflict.wanted, conflict.options)
        if only_repeats_items(conflict):
            return self._holds_repeats(conflict.wanted)
        return bool(self.given_parts(conflict))

    def given_parts(self, conflict: Conflict) -> list[Json]:
        """The strings and numbers in what the model wanted, and its key, that stand in the conversation."""
        wanted = conflict.wanted
        if conflict.subject is Subject.UNKNOWN_KEY and conflict.literal in ("enum", "required"):
            return []
        parts = [*_leaves(_without_schemas(wanted))]
        if conflict.subject is Subject.UNKNOWN_KEY and conflict.literal in SCHEMA_WORDS:
            parts = [part for part in parts if part not in (*conflict.listed_keys, *TYPES)]
        elif conflict.subject is Subject.UNKNOWN_KEY:
            parts.append(conflict.literal)
        if (
            isinstance(wanted, str)
            and takes_numbers(conflict.shapes)
            and any(map(self._holds, _NUMBER.findall(wanted)))
        ):
            return parts  # as in "5 kg" or 2 * pi
        return [part for part in parts if self._holds(part)]

    def is_quoted(self, value: Json) -> bool:
        """Whether the text was dictated, and so is to be passed on word for word."""
        if not isinstance(value, str):
            return False
        return any(f"{mark}{value.strip().rstrip('.')}" in self._text for mark in _QUOTES) and self._holds(
            value
        )

    def _holds(self, value: Json) -> bool:
        if isinstance(value, str):
            return self._holds_text(value)
        if isinstance(value, bool) or value is None:
            return False
        return abs(Decimal(to_json(value))) in self._numbers

    def _holds_text(self, text: str) -> bool:
        words = _words(text)
        if is_prose(text):
            return f" {' '.join(words)} " in self._spaced_words
        known = [word for word in words if word in self._distinct_words]
        if any(word.isdigit() and len(word) >= _TELLING_DIGITS for word in known):
            return True
        if words and len(known) == len(words):
            return True
        digits = re.sub(r"[-+() ]", "", text)
        return digits.isascii() and digits.isdigit() and Decimal(digits) in self._numbers

    def _holds_repeats(self, items: list[Json]) -> bool:
        """A repeated item was asked for if a message repeats it as often. Otherwise the model is looping."""
        counts = Counter(map(identity, items))
        texts = [" ".join(_words(message.text)) for message in self._messages]
        for item in {identity(item): item for item in items if counts[identity(item)] > 1}.values():
            words = " ".join(_words(" ".join(map(str, _leaves(item)))))
            phrase = re.compile(rf"(?<!\S){re.escape(words)}(?!\S)")
            if words and any(len(phrase.findall(text)) >= counts[identity(item)] for text in texts):
                return True
        return False

    def _is_meant_name(self, name: str, offered: Sequence[str]) -> bool:
        """A name means something if it shares a word with the conversation, or with a tool's name."""
        telling = set(stems(name)) - COMMON
        return not telling.isdisjoint(stems(" ".join([self._text, *offered])))
