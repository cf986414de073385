"""Finds the dialect in sample calls, as a chat template wrote them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix

from toolbound_grammars import syntax as syntaxes
from toolbound_grammars.constraint import Constraint
from toolbound_grammars.dialects import DIALECTS, ID, INDEX, Dialect
from toolbound_grammars.errors import SchemaError, Violation
from toolbound_grammars.formats import AnyDraft
from toolbound_grammars.reply import Callee, ReplyFormat
from toolbound_grammars.schema import Json
from toolbound_grammars.syntax import JSON, PYTHON, Quote, Syntax
from toolbound_grammars.vocabulary import byte_vocabulary

# In alphabetical order, because some templates sort the keys.
_PLAIN = {"key_a": "text_a", "key_b": 7351, "key_c": "text_c"}
_RICH = {"key_a": 'Say "it\'s <here>".\nCafé', "key_d": True, "key_e": ["x", "y z"], "key_f": {"key_g": 1.5}}
SAMPLES = (("probe_one", _PLAIN), ("probe_two", _PLAIN), ("probe_three", _PLAIN), ("probe_four", _RICH))
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_AROUND_PLAIN = re.compile(r"(.*?)key_a(.*?)text_a(.*?)key_b(.*?)7351(.*?)key_c.*?text_c", re.DOTALL)
_FIRST_TAG = re.compile(r"\s*<[^<>]*>")
_WHOLE_SYNTAXES = (
    JSON,
    syntaxes.COMPACT_JSON,
    PYTHON,
    syntaxes.GEMMA,
    syntaxes.RAW_PYTHON_CALL,
    replace(syntaxes.PYTHON_CALL, strings=tuple(Quote(mark, mark, followers=",)") for mark in "\"'")),
    syntaxes.PYTHON_CALL,
    replace(syntaxes.PYTHON_CALL, strings=PYTHON.strings[::-1]),
)


def _schema_of(value: Json) -> Json:
    schema: Json = {"type": _TYPES[type(value)], "description": "A value."}
    if isinstance(value, list):
        schema["items"] = _schema_of(value[0])
    if isinstance(value, dict):
        schema |= {"properties": {key: _schema_of(member) for key, member in value.items()}, "required": []}
    return schema


SAMPLE_PARAMETERS = _schema_of(_PLAIN | _RICH)


def infer(several: str | None, plain: str, rich: str) -> Dialect | None:
    """The dialect whose grammar takes the texts, and whose parser reads the samples back from them.

    They are turns with the first three samples (None if a turn holds one call), the first and the last.
    """
    turns = [(plain, SAMPLES[:1]), (rich, SAMPLES[3:])] + ([(several, SAMPLES[:3])] if several else [])
    records = (
        d if several or d.between is None else replace(d, between=None) for d in DIALECTS if d.in_template
    )
    for candidates in (records, _derived(several or plain, rich, 3 if several else 1)):
        for dialect in candidates:
            if all(_reads(dialect, text, calls) for text, calls in turns):
                return dialect
    return None


def _reads(dialect: Dialect, text: str, calls: Sequence[tuple[str, Json]]) -> bool:
    if not text.startswith(re.split(f"[{ID}{INDEX}]", dialect.opening)[0]) or not dialect.opening.strip():
        return False
    callees = tuple(Callee.of(name, AnyDraft(SAMPLE_PARAMETERS)) for name, _ in SAMPLES)
    try:
        constraint = Constraint(ReplyFormat(dialect, callees, must_call=True), byte_vocabulary())
        for byte in text.encode():
            constraint.accept(byte)
    except (Violation, SchemaError):
        return False
    read = [(name, json.loads(arguments)) for name, arguments in constraint.position.calls]
    return read == list(calls) and constraint.may_end


def _derived(text: str, rich: str, count: int) -> Iterator[Dialect]:
    """Dialects that no record has, or has with other markers or blanks."""
    text = re.sub(r"call\d{5}", ID, text)
    opening, *calls = re.split("|".join(name for name, _ in SAMPLES), text)
    if len(calls) != count:
        return
    for syntax in (*_WHOLE_SYNTAXES, *_tagged(calls[0], rich)):
        arguments = syntax.write(_PLAIN)
        if all(arguments in call for call in calls):
            name_closes, tails = zip(*(call.split(arguments, 1) for call in calls), strict=True)
            between = _with_index(tails[:-1]) if count > 1 else None
            dialect = Dialect("custom", opening, _with_index(name_closes), between, tails[-1], syntax)
            yield replace(dialect, name=next((d.name for d in DIALECTS if _akin(d, dialect)), dialect.name))


def _with_index(frames: Sequence[str]) -> str:
    """One frame for those that differ only in a number."""
    if len(set(frames)) == 1:
        return frames[0]
    same = commonprefix(frames)
    return same + re.sub(r"^\d+", INDEX, frames[0].removeprefix(same))


def _tagged(call: str, rich: str) -> Iterator[Syntax]:
    if not (found := _AROUND_PLAIN.match(call)):
        return
    before_key, to_string, after_string, to_number, after_number = found.groups()
    common = commonprefix([each[::-1] for each in (before_key, after_string, after_number)])[::-1]
    key_open = re.sub("^[^<]*>", "", common)  # what is left of the tag before it
    key_close, end = commonprefix([to_string, to_number]), after_string.removesuffix(key_open)
    close = _FIRST_TAG.match(call[found.end() :].removeprefix(end))
    if not (close and key_open.strip() and key_close and end.strip()):
        return
    opens = (to_string.removeprefix(key_close), to_number.removeprefix(key_close))
    for inner in (JSON, syntaxes.COMPACT_JSON, PYTHON):
        syntax = syntaxes.tagged((key_open, key_close), end, close[0], opens, inner)
        syntax = replace(syntax, others=Quote(opens[1], after_number.removesuffix(key_open)))
        yield syntaxes.with_cdata(syntax) if "<![CDATA[" in rich else syntax


def _akin(record: Dialect, dialect: Dialect) -> bool:
    def signature(each: Dialect) -> str:
        is_tagged = not each.syntax.open
        return "".join((each.syntax.keys[0].open + each.opening * (not is_tagged)).split())

    return record.in_template and signature(record) == signature(dialect)
