"""What a whole reply may be: text or a formatted answer, calls, or either."""

import json
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits
from outlines.types import JsonSchema

from toolbound_grammars.dialects import ID, INDEX, Dialect
from toolbound_grammars.errors import SchemaError
from toolbound_grammars.formats import AnyDraft, Format, JsonFormat, TextFormat, compile_format
from toolbound_grammars.markup import ANYTHING, Markup, literal
from toolbound_grammars.syntax import JSON, Syntax
from toolbound_grammars.value_grammar import ValueGrammar
from toolbound_grammars.vocabulary import Vocabulary

TEXT_INPUT = "input"
TEXT_PARAMETERS = {"type": "object", "properties": {TEXT_INPUT: {"type": "string"}}, "required": [TEXT_INPUT]}
"""How a tool that takes raw text appears to the model."""

_NAME = re.compile(r'[^"\\<>\x00-\x1f\ue000\ue001]{1,256}')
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
    answer_open: str = ""
    """Markup that such a reply begins with."""

    @cached_property
    def by_name(self) -> dict[str, Callee]:
        return {callee.name: callee for callee in self.callees}

    @property
    def has_one_name(self) -> bool:
        """Whether the client has left the model no choice of tool."""
        return self.must_call and len(self.callees) == 1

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


def forget_compiled() -> None:
    """A panic in llguidance poisons a lock that the copies of a matcher share."""
    _compiled.cache_clear()


def _lark(reply: ReplyFormat, vocabulary: Vocabulary) -> str:
    dialect = reply.dialect if reply.callees else None
    markup = vocabulary.markup(f"{reply.answer_open}{dialect!r}")
    lines, ways = ["TEXT: /(?s:.)+/"], []
    if not reply.must_call:
        answer = "@answer" if reply.answer else "TEXT?"
        if isinstance(reply.answer, JsonFormat):
            answer = reply.answer.rule
            lines += reply.answer.rules
        ways.append(f"{markup.fixed(reply.answer_open)} {answer}")
    if dialect:
        lines += _call_rules(reply, dialect, markup)
        ways.append("calls")
    return "\n".join([f"start: {' | '.join(ways)}", *dict.fromkeys(lines)])


@lru_cache(maxsize=4096)
def _arguments(arguments: JsonFormat, syntax: Syntax, markup: Markup) -> tuple[str, tuple[str, ...]]:
    if syntax is JSON:
        return arguments.rule, arguments.rules
    grammar = ValueGrammar(arguments.root, arguments.prefix + "_as", syntax, markup)
    return grammar.start_rule, grammar.rules


def _call_rules(reply: ReplyFormat, dialect: Dialect, markup: Markup) -> list[str]:
    lines: list[str] = []
    ways, rules = [], {}
    for callee in reply.callees:
        if any(end in callee.name for end in dialect.name_ends):
            raise SchemaError("this model's call format cannot write such a name", tool=callee.name)
        rules[callee.name], own = _arguments(callee.arguments, dialect.syntax, markup)
        lines += own
    for index, (opening, name_close) in enumerate(dialect.heads):
        # A name and the text after it are one lexeme, so that no name hides another that it begins with.
        text = markup.split(re.split(f"[{ID}{INDEX}]", name_close)[0])[0]
        calls = (
            f"{literal(name + text)} {markup.frame(name_close[len(text) :])} {rules[name]}" for name in rules
        )
        lines.append(f"call{index}: {' | '.join(calls)}")
        more = (
            f"({markup.frame(dialect.between)} call0)*"
            if dialect.between is not None and reply.parallel
            else ""
        )
        rest = f"call{index} {more} {markup.frame(dialect.closing)}"
        blanks, marker, after = opening.partition(dialect.marker or opening)
        lines.append(f"rest{index}: {markup.frame(after)} {rest}")
        if dialect.declining and not reply.must_call:
            lines[-1] += f" | {markup.fixed(dialect.declining)}"
        if reply.must_call or reply.answer or reply.answer_open:
            ways.append(f"{markup.frame(blanks + marker)} rest{index}")
        if not (reply.must_call or reply.answer) and (dialect.marker or not reply.answer_open):
            lines += markup.up_to(f"lead{index}", ANYTHING if dialect.marker else "", marker)
            ways.append(f"{markup.fixed(reply.answer_open)} lead{index} rest{index}")
    return [f"calls: {' | '.join(ways)}", *lines]
