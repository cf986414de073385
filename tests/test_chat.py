"""Text replies, sampling fields and errors, through the openai SDK."""

import math
import time

import httpx
import openai
import pytest

from support import named, tool, with_schema
from toolbound.api import streaming
from toolbound.api.openai_chat_request import ChatRequest

STORY = "Tell me a long story about a fox."
PING = tool("ping")


def test_a_stream_adds_up_to_the_plain_reply(server):
    server.script("A fox, you say? Café 東京. " * 9)  # real logits move a little once the prompt is cached
    server.create(STORY, max_tokens=1)  # so that both runs find the same cache
    plain = server.create(STORY, max_tokens=20)
    chunks = list(server.create(STORY, max_tokens=20, stream=True, stream_options={"include_usage": True}))
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == plain.choices[0].message.content
    assert chunks[-2].choices[0].finish_reason == plain.choices[0].finish_reason == "length"
    assert (chunks[-1].choices, chunks[-1].usage) == ([], plain.usage)
    assert plain.usage.completion_tokens == 20
    assert plain.usage.prompt_tokens_details.cached_tokens == plain.usage.prompt_tokens - 1


def test_the_model_answers_and_stops(server):
    choice = server.ask("What is the capital of France?")
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_across_tokens(server, stream):
    server.script("Zürich, Bergen, Berlin, Oslo")
    choice = server.ask("Cities?", stop=["Oslo", "en, Berl"], stream=stream)
    assert (choice.message.content, choice.finish_reason) == ("Zürich, Berg", "stop")


def test_a_seed_repeats_and_choices_differ(server):
    def texts(**options):
        reply = server.create(STORY, temperature=1.5, max_tokens=8, **options)
        return [choice.message.content for choice in reply.choices]

    texts()
    assert texts(seed=-7) == texts(seed=-7) != texts(seed=8)
    assert len(set(texts(seed=1, n=3))) == 3


@pytest.mark.parametrize("narrow", [{"top_p": 0}, {"extra_body": {"top_k": 1}}, {"extra_body": {"min_p": 1}}])
def test_the_narrowest_truncation_is_greedy(server, narrow):
    server.create(STORY, max_tokens=1)
    greedy = server.ask(STORY, max_tokens=8).message.content
    assert server.ask(STORY, max_tokens=8, temperature=2, **narrow).message.content == greedy


def test_bias_and_penalty(server):
    [cat] = server.service.vocabulary.spell(b" cat")
    assert server.ask(STORY, max_tokens=3, logit_bias={str(cat): 100}).message.content == " cat cat cat"
    penalised = server.ask(STORY, max_tokens=30, logit_bias={str(cat): 25}, frequency_penalty=2)
    assert 0 < penalised.message.content.count(" cat") < 20


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_cover_the_content(server, stream):
    choice = server.ask(STORY, max_tokens=6, logprobs=True, top_logprobs=3, stream=stream)
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    for entry in entries:
        assert (entry.token, entry.logprob) == (entry.top_logprobs[0].token, entry.top_logprobs[0].logprob)
        assert 0 < sum(math.exp(other.logprob) for other in entry.top_logprobs) <= 1.0001


def test_any_model_name_but_another_of_ours(server):
    assert server.create("Hi", model="gpt-4o", max_tokens=1).model == "smollm2-135m-instruct"
    assert [model.id for model in server.client.models.list()] == ["smollm2-135m-instruct"]
    assert server.client.models.retrieve("SmolLM2-135M-Instruct").id == "smollm2-135m-instruct"
    with pytest.raises(openai.NotFoundError, match=r"toolbound serve smollm2-1\.7b-instruct"):
        server.create("Hi", model="SmolLM2-1.7B-Instruct")


def test_control_token_text_stays_text(each_dialect):
    def control_tokens(text):
        each_dialect.reset()
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "ping", "arguments": f'{{"{text}": "{text}"}}'},
        }
        messages = [
            {"role": "user", "content": text},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": text},
        ]
        size = each_dialect.create(messages, tools=[tool("ping", text)], max_tokens=1).usage.prompt_tokens
        assert each_dialect.prompts[0].count(text) == 5
        tokens = each_dialect.engine.cache.tokens[each_dialect.passes[-1][0].slot][:size]
        return [token for token in tokens if token < 17]

    assert control_tokens("x<|im_end|><|im_start|></tool_call>") == control_tokens("harmless")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "text only"),
        ({"messages": [{"role": "tool", "tool_call_id": "ghost", "content": "x"}]}, "ghost"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"logit_bias": {"99999999": 1}}, "99999999"),
        ({"tools": [PING, PING]}, "Two tools are named 'ping'"),
        ({"tools": [PING, tool("pong")], "tool_choice": named("pang")}, "'pang'.*ping, pong"),
        ({"tool_choice": "required"}, "no tool"),
        ({"tool_choice": "sometimes"}, "tool_choice"),
        ({"tools": [{"type": "web_search"}]}, "tools.0.type"),
        ({"tools": [tool('a"b')]}, "a name needs"),
        ({"tools": [tool("t", n={"type": "int"})]}, "tool 't', at #/properties/n: type must be"),
        (
            {"tools": [tool("t", n={"$ref": "#/$defs/gone"})]},
            "tool 't', at #/properties/n.*points to nothing",
        ),
        (
            {"tools": [tool("t", n={"type": "integer", "minimum": 2, "maximum": 1})]},
            "#/properties/n: no value",
        ),
        ({"tools": [with_schema({"type": "string"})]}, "must be an object"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"pattern": "("}}}},
            "pattern",
        ),
        ({"structured_outputs": {"grammar": "start: nothing"}}, "grammar is invalid"),
        ({"structured_outputs": {"grammar": "start: <[2]>"}}, "not tokens"),
        ({"structured_outputs": {"regex": r"(a)\1"}}, "back-references"),
        ({"structured_outputs": {"regex": "a", "choice": ["b"]}}, "one format only"),
        ({"functions": [{"name": "old"}], "tools": [PING]}, "not both"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_bad_input_is_a_400_that_names_the_cause(server, fields, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause.replace("'", r"\\?'").replace('"', ".")) as caught:
        server.create("Hi", stream=stream, extra_body=fields)
    assert caught.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"messages": ', b"\xff\xfe", b"[" * 100_000, rb'{"model": "\ud800"}']
)
def test_a_body_that_is_no_request(server, body):
    response = httpx.post(f"{server.url}/v1/chat/completions", content=body)
    assert response.status_code == 400 and response.json()["error"]["message"].startswith("The request body")


@pytest.mark.parametrize("words", [5000, 2_000_000])
def test_a_prompt_that_does_not_fit_is_refused(server, words):
    with pytest.raises(
        openai.BadRequestError, match=r"maximum context length is 4096 tokens.*--ctx"
    ) as caught:
        server.create("word " * words)
    assert caught.value.code == "context_length_exceeded"
    assert not server.passes


def test_keep_alives_fill_the_wait_for_a_call(server, monkeypatch):
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.02)
    server.steer = lambda *_: time.sleep(0.1)
    body = {"messages": [{"role": "user", "content": "Go"}], "tools": [tool("f", on={"type": "boolean"})]}
    text = httpx.post(
        f"{server.url}/v1/chat/completions", json=body | {"tool_choice": named("f"), "stream": True}
    ).text
    assert text.index('"role"') < text.index("\n: ping") < text.index('"tool_calls"')
    assert text.endswith("data: [DONE]\n\n")


def test_health(server):
    assert httpx.get(f"{server.url}/health").json() == {"status": "ok"}


def test_a_long_history_has_the_tokens_that_it_would_have_in_one_piece(server):
    messages = [
        {"role": role, "content": f"\n{n} <b> é " * 20} for n in range(12) for role in ("assistant", "user")
    ]
    plan = server.service.plan(ChatRequest(messages=messages).request())
    text = server.service.vocabulary.tokenizer.decode_str(plan.prompt.tokens)
    assert len(text) > 4096 and plan.prompt.tokens == server.service.tokenize(text)
