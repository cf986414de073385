"""A scripted model means a generated value under a generated schema. All is real here but the model."""

import json
import random
from collections import Counter

import jsonschema
import numpy as np
import pytest

from schemas import random_schema, random_value
from toolbound.chat.events import ABSENT, Ending, Text
from toolbound.chat.request import Message, Request, RequestError, Tool, ToolCall, ToolChoice
from toolbound.decoding.generation import Generation
from toolbound_grammars import AnyDraft

ENCODINGS = ["fallback", "hermes", "qwen-xml", "glm", "dsml", "minicpm5", "gemma4", "pythonic"]
WORDS = ["Oslo", "oslo", "Lima", "USD", "USDT", "A-104", "A-1042", "a-1042", "15", "2031-02-30", "2031-02-03"]
NUMBERS = [-18, -45.2, 0, 3, 15, 18, 12.37, 12.25, 100, 250, 1250]


def everyday(chance, depth=1):
    """A schema as tools have them, and a value of the sort that it asks for."""
    kind = chance.randrange(4 if depth else 2)
    if kind == 0:
        rules = [{"minimum": 0}, {"minimum": 18}, {"maximum": 100}, {"multipleOf": 0.25}, {"enum": [1, 25]}]
        return {"type": chance.choice(["integer", "number"])} | chance.choice(rules), chance.choice(NUMBERS)
    if kind == 1:
        rules = [{"enum": chance.sample(WORDS, 3)}, {"pattern": "^[A-Z]-[0-9]{4}$"}, {"format": "date"}]
        rules += [{"minLength": 5}, {"maxLength": 4}]
        return {"type": "string"} | chance.choice(rules), chance.choice(WORDS)
    if kind == 2:
        rules = [{"minItems": 3}, {"maxItems": 2}, {"uniqueItems": True}]
        schema, value = everyday(chance, 0)
        others = NUMBERS if schema["type"] != "string" else WORDS
        values = [value, *chance.choices(others, k=chance.randrange(4))]
        return {"type": "array", "items": schema} | chance.choice(rules), values
    (first, one), (second, two) = everyday(chance, 0), everyday(chance, 0)
    schema = {"properties": {"first": first, "second": second}, "required": ["first"], "type": "object"}
    return schema | {"additionalProperties": False}, {"first": one, chance.choice(["second", "third"]): two}


def says_the_same(sent, meant):
    """Equal but for the respellings that these values can get."""
    if not spellings(sent).isdisjoint(spellings(meant)):
        return True
    if isinstance(meant, dict) and isinstance(sent, dict):
        kept = {key: value for key, value in meant.items() if value is not None or key in sent}
        return sent.keys() == kept.keys() and all(says_the_same(sent[key], kept[key]) for key in kept)
    if isinstance(meant, list) and isinstance(sent, list) and len(sent) == len(meant):
        return all(map(says_the_same, sent, meant))
    if isinstance(sent, list) and len(sent) == 1:
        return says_the_same(sent[0], meant)
    return isinstance(meant, list) and len(meant) == 1 and says_the_same(sent, meant[0])


def spellings(value):
    """Between tags, any value is also its own text."""
    texts = [value] if isinstance(value, str) else [json.dumps(value, ensure_ascii=False), repr(value)]
    return {text.strip().lower() for text in texts}


def says_nothing(value, keyword):
    """Or is a boolean where another type is wanted, which the model may put another way."""
    if isinstance(value, list | dict):
        return all(
            says_nothing(each, keyword) for each in (value.values() if isinstance(value, dict) else value)
        )
    return value in (ABSENT, None, "") or (isinstance(value, bool) and keyword in ("type", "enum"))


class Meaning:
    """Logits that write `text` when the prompt holds `cue`, and noise everywhere else."""

    def __init__(self, server, seed):
        self.vocabulary = vocabulary = server.service.vocabulary
        self.noise = np.random.default_rng(seed).random(vocabulary.size + 4096, np.float32) * 4
        self.lean = vocabulary.where(lambda piece: len(piece) <= 2 and piece.isascii()) * np.float32(8)
        self.lean[2] = 20  # off its text it would rather end, and so adds nothing of its own
        self.text, self.cue, self.chance = b"", b"", random.Random(seed)

    def logits(self, tokens, outputs):
        return [self._row(tokens[: len(tokens) - back]) for back in reversed(range(outputs))]

    def _row(self, tokens):
        start = self.chance.randrange(4096)
        row = self.noise[start : start + self.vocabulary.size] + self.lean
        prompt, _, reply = self.vocabulary.tokenizer.decode_bytes(tokens).rpartition(
            b"<|im_start|>assistant\n"
        )
        if self.cue in prompt and self.text.lower().startswith(reply.lower()):
            row[[*self.vocabulary.spell(self.text[len(reply) :]), 2][0]] += 50
        return row


@pytest.mark.parametrize(("seed", "dialect"), list(enumerate(ENCODINGS)))
def test_what_is_sent_is_what_was_meant_or_a_reported_new_choice(server, monkeypatch, seed, dialect):
    server.speak(dialect)
    chance, model, outcomes = random.Random(seed), Meaning(server, seed), Counter()
    monkeypatch.setattr("toolbound.engine.scheduler.Sequence.logits", lambda _, *step: model.logits(*step))
    for number in range(120):
        schema, value = everyday(chance) if number % 2 else (random_schema(chance), random_value(chance))
        schema = {
            "type": "object",
            "properties": {"v": schema},
            "required": ["v"],
            "additionalProperties": False,
        }
        meant, is_given, is_answer = {"v": value}, chance.random() < 0.5, chance.random() < 0.15
        question = f"Take {json.dumps(value, ensure_ascii=False)}." if is_given else "Go."
        text = json.dumps(meant, ensure_ascii=False)
        model.text = (text if is_answer else server.write(("act", text))).encode()
        model.cue = question.encode() if is_given else b""
        choice = ToolChoice(chance.choice(["auto", "required"]), parallel=False)
        parts = {"tools": (Tool("act", "", AnyDraft(schema)),), "tool_choice": choice}
        parts = {"answer": AnyDraft(schema)} if is_answer else parts
        request = Request((Message("user", question),), sampling={"temperature": 0}, max_tokens=200, **parts)
        try:
            *events, done = Generation(server.service.plan(request)).events()
        except RequestError as error:
            assert "no value can satisfy" in str(error)
            continue
        validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
        texts = [event.arguments for event in events if isinstance(event, ToolCall)]
        if is_answer and done.ending is Ending.ANSWERED:
            texts = ["".join(event.text for event in events if isinstance(event, Text))]
        sent = json.loads(texts[0]) if texts else None
        case = f"{schema} {question} {meant} {texts} {done.adjustments} {done.detail}"
        # Objects that list properties are closed to other keys on purpose.
        if validator.is_valid(meant) and (number % 2 or "properties" not in json.dumps(schema["properties"])):
            assert says_the_same(sent, meant) and not done.adjustments, case
            assert sent == meant or not server.service.dialect.syntax.open, case
        if sent is None:
            outcomes["held"] += 1
            continue
        validator.validate(sent)
        changed = {each.path for each in done.adjustments}
        if is_given:  # nothing is replaced, but the schema may ask for more than was said
            assert all(says_nothing(each.wanted, each.keyword) for each in done.adjustments), case
        if changed:
            outcomes["chosen again"] += 1
        else:
            outcomes["as meant" if sent == meant else "respelled"] += 1
            assert says_the_same(sent, meant), case
    assert all(outcomes[each] >= 3 for each in ("held", "chosen again", "as meant")), outcomes
