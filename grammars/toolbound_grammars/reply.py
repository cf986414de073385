"""What a whole reply may be: text or a formatted answer, calls, or either."""

import json
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits
from outlines.types import JsonSchema

from toolbound_grammars.dialects import Dialect
from toolbound_grammars.errors import SchemaError
from toolbound_grammars.formats import AnyDraft, Format, JsonFormat, TextFormat, compile_format
from toolbound_grammars.strings import literal
from toolbound_grammars.vocabulary import Vocabulary

TEXT_INPUT = "input"
TEXT_PARAMETERS = {"type": "object", "properties": {TEXT_INPUT: {"type": "string"}}, "required": [TEXT_INPUT]}
"""How a tool that takes raw text appears to the model."""

_NAME = re.compile(r'[^"\\<>\x00-\x1f]{1,256}')
# Above llguidance's defaults, which a thousand tools or a long list of keys would reach.
_LIMITS = LLParserLimits(
    max_items_in_row=20_000, step_max_items=500_000, initial_lexer_fuel=10_000_000, verbose_errors=False
)


@dataclass(frozen=True)
class Callee:
    """A tool, compiled."""

    name: str
    arguments: JsonFormat
    text: TextFormat | None = None
    """For a tool that takes raw text, the grammar of that text."""

    @classmethod
    def of(cls, name: str, term: Any) -> "Callee":
        """Raises SchemaError, naming the tool."""
        try:
            if not _NAME.fullmatch(name):
                raise SchemaError(
                    'a name needs 1 to 256 characters, none of them ", \\, <, > or a control character'
                )
            compiled = compile_format(term, arguments=True)
            if isinstance(compiled, JsonFormat):
                return cls(name, compiled)
            return cls(name, cls.of(name, _TEXT_TERM).arguments, compiled)
        except SchemaError as error:
            raise SchemaError(error.cause, error.path, name) from None


_TEXT_TERM: JsonSchema = AnyDraft(TEXT_PARAMETERS)


@dataclass(frozen=True)
class ReplyFormat:
    dialect: Dialect | None = None
    """None when tools play no part, so that text which looks like a call is only text."""
    callees: tuple[Callee, ...] = ()
    must_call: bool = False
    parallel: bool = True
    answer: Format | None = None
    """What a reply without calls must conform to."""

    @cached_property
    def by_name(self) -> dict[str, Callee]:
        return {callee.name: callee for callee in self.callees}

    def matcher(self, vocabulary: Vocabulary) -> LLMatcher:
        return _compiled(self, vocabulary).deep_copy()


@lru_cache(maxsize=64)
def _compiled(reply: ReplyFormat, vocabulary: Vocabulary) -> LLMatcher:
    grammars = [{"lark_grammar": _lark(reply, vocabulary)}]
    if isinstance(reply.answer, TextFormat):
        grammars.append({"name": "answer", "lark_grammar": reply.answer.lark})
    matcher = LLMatcher(vocabulary.tokenizer, json.dumps({"grammars": grammars}), log_level=0, limits=_LIMITS)
    if matcher.is_error():
        raise SchemaError(f"the grammar does not compile: {matcher.get_error().splitlines()[0]}")
    return matcher


def _lark(reply: ReplyFormat, vocabulary: Vocabulary) -> str:
    formats = [callee.arguments for callee in reply.callees]
    lines, ways = ["TEXT: /(?s:.)+/"], []
    if not reply.must_call:
        if isinstance(reply.answer, JsonFormat):
            formats.append(reply.answer)
            ways.append(reply.answer.rule)
        else:
            ways.append("@answer" if reply.answer else "TEXT?")
    if reply.dialect and reply.callees:
        marker = reply.dialect.markers[0]
        lines += _call_rules(reply, reply.dialect, vocabulary)
        opening = _frame(marker, reply.dialect, vocabulary)
        if reply.must_call or reply.answer:
            ways.append(f"{opening} calls")
        else:
            # A model may spell the marker out even where it has a token for it.
            lines.append(f"lead[lazy]: /(?s:.)*/ {literal(marker)}")
            ways += ["lead calls"] + [f"TEXT? {opening} calls"] * (marker.encode() in vocabulary.special)
    lines += dict.fromkeys(rule for each in formats for rule in each.rules)
    return "\n".join([f"start: {' | '.join(ways)}", *lines])


def _call_rules(reply: ReplyFormat, dialect: Dialect, vocabulary: Vocabulary) -> list[str]:
    """`calls` is all that follows the first marker."""

    def frame(text: str) -> str:
        return _frame(text, dialect, vocabulary)

    marker = dialect.markers[0]
    more = f"({frame(dialect.call_close + dialect.separator + dialect.call_open)} call)*" * reply.parallel
    first = frame((dialect.section_open + dialect.call_open).removeprefix(marker))
    ways = [f"{first} call {more} {frame(dialect.call_close + dialect.section_close)}"]
    if dialect.section_open and not reply.must_call:
        ways.append(frame(dialect.write([]).removeprefix(marker)))  # how such models decline to call
    calls = (f"{frame(callee.name + dialect.name_close)} {callee.arguments.rule}" for callee in reply.callees)
    return [f"calls: {' | '.join(ways)}", f"call: {' | '.join(calls)}"]


def _frame(text: str, dialect: Dialect, vocabulary: Vocabulary) -> str:
    """Lark for fixed text. llguidance tells a marker's token from its spelling, so each is looked up."""
    parts = filter(None, re.split(f"({'|'.join(map(re.escape, dialect.markers))})", text))
    special = {m: vocabulary.special[m.encode()] for m in dialect.markers if m.encode() in vocabulary.special}
    return " ".join(f"<[{special[part]}]>" if part in special else literal(part) for part in parts)
