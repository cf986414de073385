"""Whatever the logits say, nothing invalid is finished. All is real here but the model."""

import json
import random
from collections import Counter

import jsonschema
import numpy as np
import pytest

from schemas import random_schema
from toolbound.chat.events import Ending, Text
from toolbound.chat.request import Message, Request, RequestError, Tool, ToolCall, ToolChoice
from toolbound.decoding.generation import Generation
from toolbound_grammars import AnyDraft

ENCODINGS = ["fallback", "qwen-xml", "dsml", "minicpm5", "gemma4", "pythonic"]


@pytest.mark.parametrize(("seed", "dialect"), list(enumerate(ENCODINGS)))
def test_no_finished_value_is_invalid(server, monkeypatch, seed, dialect):
    server.speak(dialect)
    chance, noise, endings = random.Random(seed), np.random.default_rng(seed), Counter()
    vocabulary = server.service.vocabulary
    short = vocabulary.where(lambda piece: len(piece) <= 2 and piece.isascii()) * np.float32(2)
    closing = vocabulary.where(lambda piece: piece in (b'"', b"]", b"}", b",", b"", b"'", b")")) * np.float32(
        1
    )
    monkeypatch.setattr(
        "toolbound.engine.scheduler.Sequence.logits",
        lambda _, __, outputs: [
            4 * (noise.random(vocabulary.size, np.float32) + short + closing) for _ in range(outputs)
        ],
    )
    for number in range(80):
        schema, messages = random_schema(chance), (Message("user", "Go."),)
        common = {"sampling": {"temperature": number % 3 / 2, "top_p": 1, "seed": seed}, "max_tokens": 140}
        if number % 2:
            request = Request(messages, answer=AnyDraft(schema), **common)
        else:
            schema = {"properties": {"v": schema}, "required": ["v"]}
            request = Request(
                messages, (Tool("f", "", AnyDraft(schema)),), ToolChoice("required", parallel=False), **common
            )
        try:
            *events, done = Generation(server.service.plan(request)).events()
        except RequestError as error:
            assert "no value can satisfy" in str(error)
            continue
        endings[done.ending] += 1
        values = [event.arguments for event in events if isinstance(event, ToolCall)]
        if done.ending is Ending.ANSWERED:
            values.append("".join(event.text for event in events if isinstance(event, Text)))
        for value in values:
            jsonschema.validate(json.loads(value), schema)
    assert endings[Ending.ANSWERED] > 15 and endings[Ending.CALLED] > 15
    assert endings[Ending.ENFORCEMENT_FAILED] <= 3
