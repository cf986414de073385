"""Respelling, provenance and the policy, with no model: text goes through a real constraint, byte by byte."""

import json

import pytest

from toolbound.chat.request import Message, ToolCall
from toolbound.decoding.policy import Answer, Choose, Fail, Replace, Retry, Situation, Steer, decide
from toolbound.decoding.provenance import Provenance
from toolbound.decoding.respelling import respelled
from toolbound_grammars import HERMES, AnyDraft, Callee, Constraint, ReplyFormat, byte_vocabulary
from toolbound_grammars.diagnosis import diagnose
from toolbound_grammars.loose import Heard, LooseReader

INTEGER, NUMBER, STRING = ({"type": name} for name in ("integer", "number", "string"))
UUID = "123e4567-e89b-12d3-a456-426614174000"
HEAD = '<tool_call>\n{"name": "act", "arguments": '


def formatted(name):
    return STRING | {"format": name}


def conflict_over(schema, value, required=("v",)):
    arguments = AnyDraft({"properties": {"v": schema}, "required": list(required)})
    constraint = Constraint(ReplyFormat(HERMES, (Callee.of("act", arguments),), True), byte_vocabulary())
    text = f'{HEAD}{{"v": {value}}}}}'.encode()
    for byte in text:
        if refusal := constraint.refusal(byte):
            return diagnose(constraint, refusal, LooseReader(text, Heard.ALL), lambda _: False)
        constraint.accept(byte)
    raise AssertionError("nothing was refused")


def arguments_in(text):
    return json.JSONDecoder().raw_decode(text.decode().removeprefix(HEAD))[0]


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        (INTEGER, "5.0", 5),
        (INTEGER, "02134", 2134),
        (INTEGER, '"5"', 5),
        (INTEGER, "+5", 5),
        (INTEGER, "1e3", 1000),
        (INTEGER, "1,250", 1250),
        (INTEGER, "7300000000000000013.0", 7300000000000000013),
        (NUMBER, '"-1,250.50"', -1250.5),
        (NUMBER, ".5", 0.5),
        (STRING, "02134", "02134"),
        (STRING, "1.50", "1.50"),
        (STRING, "'Oslo'", "Oslo"),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, '"false"', False),
        ({"enum": ["celsius", "kelvin"]}, '"Celsius"', "celsius"),
        ({"enum": ["in_progress", "done"]}, '"In Progress"', "in_progress"),
        ({"enum": [1, 2]}, '"2"', 2),
        (STRING | {"pattern": "^[A-Z]-[0-9]{4}$"}, '"b-7731"', "B-7731"),
        (STRING | {"pattern": "^[0-9]{10}$"}, '"(212) 555-0134"', "2125550134"),
        (formatted("uuid"), f'"{UUID.replace("-", "")}"', UUID),
        (formatted("uri"), '"www.acme.com/about"', "https://www.acme.com/about"),
        (formatted("date"), '"3rd of May, 2031"', "2031-05-03"),
        (formatted("date"), '"2031/5/3"', "2031-05-03"),
        (formatted("date"), '"25.12.2031"', "2031-12-25"),
        (formatted("date"), '"2031-05-03T00:00:00Z"', "2031-05-03"),
        (formatted("date-time"), '"2031-05-03 14:00:00Z"', "2031-05-03T14:00:00Z"),
        ({"type": "array", "items": STRING}, '"Oslo"', ["Oslo"]),
        (STRING, '["Oslo"]', "Oslo"),
    ],
)
def test_the_same_value_is_respelled(schema, written, expected):
    assert arguments_in(respelled(conflict_over(schema, written))) == {"v": expected}


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (INTEGER, "2.75"),
        (INTEGER, "1,25"),
        (INTEGER, '"5k"'),
        (NUMBER, "1/3"),
        (NUMBER | {"minimum": 0}, "-18"),
        ({"type": ["integer", "string"], "maximum": 100}, "250"),
        (STRING, "null"),
        ({"enum": ["USD", "EUR"]}, '"USDT"'),
        ({"enum": ["C", "Go"]}, '"C++"'),
        ({"enum": ["mW", "MW"]}, '"mw"'),
        ({"enum": ["15", "25"]}, '"1.5"'),
        (STRING | {"pattern": "^[0-9]{4}$"}, '"10-20"'),
        (formatted("uri"), '"report.pdf"'),
        (formatted("date"), '"3/5/2031"'),
        (formatted("date"), '"30 February 2031"'),
        (formatted("date"), '"2031-05-03T14:00:00Z"'),
        ({"type": "array", "items": STRING}, '"flour, water"'),
        ({"type": "array", "items": {"type": "array"}}, "[1, 2]"),
    ],
)
def test_another_value_is_not_a_spelling(schema, written):
    assert respelled(conflict_over(schema, written)) is None


def test_null_for_an_optional_value_leaves_it_out():
    assert arguments_in(respelled(conflict_over(STRING, "null", required=()))) == {}


@pytest.mark.parametrize(
    ("said", "written", "is_given"),
    [
        ("Refund -45.20 please.", "-45.2", True),
        ("It is 18 below zero.", "-18", True),
        ("Pay 1.250,50 euros.", "1250.5", True),
        ("Pay 1,250 euros.", "1250", True),
        ("Pay 1250 euros.", "125", False),
        ("Call 555-0134.", '"5550134"', True),
        ("Fly to lisbon!", '"Lisbon"', True),
        ("Fly to Lisbon.", '"Lis"', False),
        ("On 30 February 2031.", '"2031-02-30"', True),
        ("我要去里斯本。", '"里斯本"', True),
        ("Add flour.", '["salt", "flour"]', True),
        ("Go.", '""', False),
        ("Paint it red.", '{"type": "string", "enum": ["red", "blue"]}', False),
        ("Paint it red.", '{"colour": "red"}', True),
    ],
)
def test_what_stands_in_the_conversation(said, written, is_given):
    conflict = conflict_over({"const": True}, written)
    for message in (Message("system", said), Message("user", said), Message("tool", said)):
        assert Provenance([message]).is_given(conflict) is is_given
    earlier = Message("assistant", "", (ToolCall("1", "f", json.dumps({"a": [said]})),))
    assert Provenance([earlier]).is_given(conflict) is is_given


def test_the_arguments_of_a_broken_call_give_nothing():
    earlier = Message("assistant", "", (ToolCall("1", "f", '{"bed": "her'),))
    assert not Provenance([earlier]).is_given(conflict_over({"const": True}, '"her"'))


@pytest.mark.parametrize(("said", "is_given"), [("Red, red and blue.", True), ("Red and blue.", False)])
def test_a_repeated_item_is_given_only_if_it_was_repeated(said, is_given):
    conflict = conflict_over({"type": "array", "uniqueItems": True}, '["red", "red", "blue"]')
    assert Provenance([Message("user", said)]).is_given(conflict) is is_given


def decisions(conflict, count, **situation):
    made = ()
    for _ in range(count):
        made += (decide(conflict, Situation(earlier=made, **situation)),)
    return [type(each) for each in made]


def test_a_given_value_is_never_tried_again():
    conflict = conflict_over(INTEGER | {"minimum": 18}, "15")
    assert decisions(conflict, 1, is_given=True, may_answer=True) == [Answer]
    assert decisions(conflict, 1, is_given=True) == [Fail]


def test_a_made_up_value_goes_through_the_resorts_and_they_end():
    assert decisions(conflict_over({"enum": ["a", "b"]}, '"c"'), 3) == [Retry, Choose, Steer]
    assert decisions(conflict_over({"enum": ["a", "b"]}, '"c"', required=()), 2) == [Retry, Replace]
    assert decisions(conflict_over(INTEGER | {"maximum": 9}, "15"), 1, may_tell=False) == [Replace]
    assert decisions(conflict_over(STRING | {"minLength": 9}, '"c"'), 11)[-2:] == [Steer, Fail]


def test_long_prose_is_written_afresh_unless_it_was_dictated():
    conflict = conflict_over(STRING | {"maxLength": 20}, '"we are closed on Monday"', required=())
    assert decisions(conflict, 3, is_given=True) == [Retry, Retry, Steer]
    assert decisions(conflict, 1, is_given=True, is_quoted=True) == [Fail]


def test_a_time_without_a_zone_is_completed_and_an_impossible_one_is_not():
    for written, decision in (('"2031-05-03T14:00:00"', Steer), ('"2031-02-30T14:00:00"', Fail)):
        assert decisions(conflict_over(formatted("date-time"), written), 1, is_given=True) == [decision]
