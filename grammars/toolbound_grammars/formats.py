"""Outlines terms, compiled. A term is the one way in which a constraint enters."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from llguidance import LLMatcher
from llguidance.gbnf_to_lark import any_to_lark
from outlines.types import CFG, Choice, JsonSchema
from outlines.types.dsl import Term, python_types_to_terms, to_regex

from toolbound_grammars import deadline
from toolbound_grammars.errors import SchemaError
from toolbound_grammars.patterns import Pattern, raw
from toolbound_grammars.schema import NOTHING, Json, Schema, read_schema
from toolbound_grammars.shapes import Place, Shapes
from toolbound_grammars.value_grammar import ValueGrammar, fingerprint
from toolbound_grammars.vocabulary import byte_vocabulary

COMPILE_SECONDS = 10.0
# Skips strings, regexes and comments, to find a reference to a token by its number.
_TOKEN_REFERENCE = re.compile(r'"(?:\\.|[^"\\])*"|(?:#|//).*|/(?:\\.|[^/\\\n])+/|(<\[)')


class AnyDraft(JsonSchema):
    """Outlines' JsonSchema for any draft. Its own constructor holds every schema to draft 7."""

    def __init__(self, schema: Json) -> None:
        self.schema, self.whitespace_pattern = json.dumps(schema, ensure_ascii=False), None


@dataclass(frozen=True, eq=False)
class JsonFormat:
    schema: Schema
    """Everything that the client's schema asserts, for the final validation."""
    root: Place
    prefix: str
    rule: str
    rules: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TextFormat:
    lark: str
    keyword: str
    """What errors call it."""
    choices: tuple[str, ...] = ()

    def admits(self, text: bytes) -> bool:
        matcher = LLMatcher(byte_vocabulary().tokenizer, self.lark, log_level=0)
        return matcher.try_consume_tokens(list(text)) == len(text) and matcher.is_accepting()


Format = JsonFormat | TextFormat


def compile_format(term: Any, *, arguments: bool = False) -> Format:
    """Compiles an Outlines term, or a Python type that Outlines understands. Results are reused.

    A tool's `arguments` are an object, and get no invented keys. Raises SchemaError.
    """
    if not isinstance(term, Term):
        term = python_types_to_terms(term)
    if isinstance(term, JsonSchema):
        with deadline.limit(COMPILE_SECONDS):
            return _json_format(term.schema, arguments)
    if isinstance(term, CFG):
        return _text_format(term.definition, "grammar")
    if isinstance(term, Choice):
        return _text_format(to_regex(term), "choice", tuple(map(str, term.items)))
    return _text_format(to_regex(term), "regex")


def _refuse_constant(name: str) -> NoReturn:
    raise SchemaError(f"{name} is not a JSON number", "#")


@lru_cache(maxsize=4096)
def _json_format(source: str, arguments: bool) -> JsonFormat:
    try:
        schema = read_schema(json.loads(source, parse_constant=_refuse_constant))
        if arguments and schema is not NOTHING and schema.get("type") != ["object"]:
            if "object" not in schema.get("type", ["object"]):
                raise SchemaError("a tool's arguments must be an object", "#/type")
            schema = Schema(type=["object"], allOf=[schema])
        root = Shapes(schema, closed=arguments).root
        prefix = fingerprint(f"{arguments}{source}")
        grammar = ValueGrammar(root, prefix)
    except RecursionError:
        raise SchemaError("the schema is nested too deeply", "#") from None
    except TimeoutError:
        raise SchemaError("the schema takes too long to compile", "#") from None
    except UnicodeEncodeError:
        raise SchemaError("the schema holds half of a surrogate pair", "#") from None
    return JsonFormat(schema, root, prefix, grammar.start_rule, grammar.rules)


@lru_cache(maxsize=256)
def _text_format(source: str, keyword: str, choices: tuple[str, ...] = ()) -> TextFormat:
    try:
        lark = any_to_lark(source) if keyword == "grammar" else _regex_lark(source)
    except Exception as error:  # the GBNF converter raises bare exceptions
        raise SchemaError(f"the {keyword} is invalid: {error}") from None
    if any(_TOKEN_REFERENCE.findall(lark)):
        raise SchemaError("a grammar may describe text only, not tokens")
    if error_text := LLMatcher.validate_grammar(lark, byte_vocabulary().tokenizer):
        raise SchemaError(f"the grammar is invalid: {error_text.splitlines()[0]}")
    return TextFormat(lark, keyword, choices)


def _regex_lark(source: str) -> str:
    # Outlines wraps a regex in a group, which would hide a leading flag or lookahead.
    try:
        pattern = Pattern(source[1:-1] if source.startswith("(") and source.endswith(")") else source)
    except ValueError:
        pattern = Pattern(source)
    terminal, is_exact = pattern.terminal(raw, anchored=True)
    if not is_exact:
        raise ValueError("back-references, word boundaries and lookarounds past its start cannot be enforced")
    return f"start: WHOLE\nWHOLE: {terminal}"
