"""One table of scenarios for all four protocols, and what is particular to each."""

import json
import time

import anthropic
import httpx
import openai
import pydantic
import pytest
from google.genai import types

from clients import PROTOCOLS, Gemini, Messages, Responses
from support import tool, wait_until
from toolbound.api import anthropic as messages_api
from toolbound.api import streaming
from toolbound.api.gemini_request import json_schema

LAMP, FAN = tool("lamp", room={"enum": ["hall", "den"]}), tool("fan", on={"type": "boolean"})
HALL, DEN = ("lamp", '{"room": "hall"}'), ("lamp", '{"room": "den"}')
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def connect(server):
    opened = []
    yield lambda protocol: opened.append(protocol(server.url)) or opened[-1]
    for each in opened:
        each.sdk.close()


@pytest.fixture(params=PROTOCOLS)
def client(request, connect):
    return connect(request.param)


@plain_and_streamed
@pytest.mark.parametrize(
    ("choice", "wants_call", "names"),
    [("auto", True, ["lamp"]), ("auto", False, []), ("required", True, ["lamp"]), ("fan", True, ["fan"])],
)
def test_each_choice_mode(server, client, stream, choice, wants_call, names):
    server.script([server.write(HALL), server.write(("fan", '{"on": true}'))] if wants_call else "It is lit.")
    reply = client.ask(client.user("Go."), tools=[LAMP, FAN], choice=choice, stream=stream)
    assert list(dict.fromkeys(name for name, _ in reply.calls)) == names
    assert (reply.text, reply.stop) == (
        ("", client.STOPS["calls"]) if names else ("It is lit.", client.STOPS["answer"])
    )


def test_none_and_required_overrule_the_model(server, client):
    server.script(server.write(HALL))
    assert client.ask(client.user("Go."), tools=[LAMP], choice="none", most=20).calls == []
    server.script("No.")
    assert client.ask(client.user("Go."), tools=[LAMP], choice="required", most=60).calls


@plain_and_streamed
@pytest.mark.parametrize("failed", [False, True])
def test_parallel_calls_and_a_second_lap(server, client, stream, failed):
    server.script(lambda prompt: "Done." if "returned" in prompt else "On it.\n" + server.write(HALL, DEN))
    history = client.user("Light both.")
    first = client.ask(history, tools=[LAMP], stream=stream)
    assert (first.text, first.calls) == ("On it.", [("lamp", {"room": "hall"}), ("lamp", {"room": "den"})])
    history += first.turn + client.results(first, ["R-one", "R-two"], failed)
    second, prompt = client.ask(history, tools=[LAMP], stream=stream), server.prompts[-1]
    assert (second.text, second.stop) == ("Done.", client.STOPS["answer"])
    assert "On it.\n" + server.write(HALL, DEN) in prompt and prompt.index("R-one") < prompt.index("R-two")
    assert ("error" in prompt.lower()) == failed and second.cached_tokens > first.prompt_tokens + 20


@plain_and_streamed
def test_a_cut_call_is_left_out(server, client, stream):
    server.script(server.write(HALL, DEN))
    reply = client.ask(client.user("Go."), tools=[LAMP], most=30, stream=stream)
    assert (reply.text, reply.calls, reply.stop) == ("", [("lamp", {"room": "hall"})], client.STOPS["cut"])


@plain_and_streamed
def test_structured_output(client, stream):
    schema = {
        "type": "object",
        "properties": {"n": {"enum": [1, 2]}},
        "required": ["n"],
        "additionalProperties": False,
    }
    assert json.loads(client.ask(client.user("Pick."), schema=schema, stream=stream).text) in (
        {"n": 1},
        {"n": 2},
    )


@plain_and_streamed
def test_an_overflow_and_a_bad_tool_are_worded_for_the_client(client, stream):
    with pytest.raises(client.Error, match=client.OVERFLOW):
        client.ask(client.user("word " * 5000), stream=stream)
    with pytest.raises(client.Error, match="type must be"):
        client.ask(client.user("Hi"), tools=[tool("t", n={"type": "int"})], stream=stream)


def test_a_disconnect_cancels(server, client):
    server.script("so " * 3000)
    events = client.send(client.user("Go."), most=3000, stream=True)
    next(iter(events))
    wait_until(lambda: server.passes)
    events.close()
    client.sdk.close()
    wait_until(lambda: server.engine.is_idle)
    assert len(server.passes) < 1000


@pytest.mark.parametrize("pings_before_a_block", [1, 1000])
def test_keep_alives_do_not_upset_the_sdk(server, client, monkeypatch, pings_before_a_block):
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(messages_api, "PINGS_BEFORE_A_BLOCK", pings_before_a_block)
    server.script(server.write(HALL))
    steer, server.steer = server.steer, lambda *each: time.sleep(0.01) or steer(*each)
    assert client.ask(client.user("Go."), tools=[LAMP], stream=True).calls == [("lamp", {"room": "hall"})]


@pytest.mark.parametrize(
    ("path", "body", "sign"),
    [
        ("responses", {"input": "Hi"}, '"response.in_progress", "sequence_number": 2'),
        ("messages", {"messages": [{"role": "user", "content": "Hi"}]}, "event: ping"),
        ("models/m:streamGenerateContent?alt=sse", {"contents": {"parts": {"text": "Hi"}}}, "\n\ndata: "),
    ],
)
def test_each_protocol_has_its_own_keep_alive(server, monkeypatch, path, body, sign):
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.01)
    server.steer = lambda _, __, logits: time.sleep(0.1) or logits.put(2, 99)
    text = httpx.post(f"{server.url}/v1/{path}", json=body | {"stream": True}).text
    assert sign in text and "\n:" not in text


def test_models_and_token_counts(server, client):
    assert client.models() == [server.service.name]
    if hasattr(client, "count"):
        assert (
            client.count(client.user("Hi there")) == client.ask(client.user("Hi there"), most=1).prompt_tokens
        )
        assert client.count(client.user("word " * 5000)) > 5000
    assert httpx.get(f"{server.url}/v1/models?client_version=1").json() == {"models": []}


@pytest.mark.parametrize(
    ("protocol", "stop"), [(Messages, "schema_enforcement_failed"), (Gemini, "MALFORMED_FUNCTION_CALL")]
)
def test_a_failure_to_enforce_is_a_stop_reason(connect, protocol, stop):
    client = connect(protocol)
    never = tool("t", n={"type": "string", "maxLength": 1, "pattern": "(.)\\1"})
    reply = client.ask(client.user("Go."), tools=[never], choice="t")
    assert (reply.calls, reply.stop) == ([], stop)


def test_the_older_function_fields(server):
    server.script(lambda prompt: "Done." if "returned" in prompt else server.write(HALL, DEN))
    messages, options = [{"role": "user", "content": "Go."}], {"functions": [LAMP["function"]]}
    for stream in (False, True):
        choice = server.ask(messages, function_call={"name": "lamp"}, stream=stream, **options)
        call = choice.message.function_call
        assert ((call.name, call.arguments), choice.finish_reason) == (HALL, "function_call")
    messages += [
        {"role": "assistant", "function_call": call.to_dict()},
        {"role": "function", "name": "lamp", "content": "lit"},
    ]
    assert server.ask(messages, **options).message.content == "Done."


def test_what_claude_code_sends(server):
    def body(turn):
        picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
        return {
            "system": [
                {"type": "text", "text": f"x-anthropic-billing-header: cch={turn};"},
                {"type": "text", "text": "Be brief. " * 50},
            ],
            "tools": [
                {"name": "lamp", "input_schema": {}},
                {"type": "web_search_20250305", "name": "web_search"},
            ],
            "messages": [
                {
                    "role": "user",
                    "content": [{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}],
                },
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "toolu_1", "name": "lamp", "input": {}}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": [picture]}],
                },
                {"role": "system", "content": "A reminder."},
            ],
            "thinking": {"type": "adaptive"},
            "max_tokens": 64000 * turn,
            "stop_sequences": ["STOP"],
        }

    server.script("Dark. STOP now")
    warm, reply = (
        httpx.post(f"{server.url}/v1/messages?beta=true", json=body(turn)).json() for turn in (0, 1)
    )
    assert (warm["content"], warm["stop_reason"], reply["usage"]["input_tokens"]) == ([], "max_tokens", 1)
    assert (reply["content"][0]["text"], reply["stop_reason"], reply["stop_sequence"]) == (
        "Dark. ",
        "stop_sequence",
        "STOP",
    )
    assert reply["toolbound"] == {"skipped_tools": ["web_search"]}
    assert "image was left out" in server.prompts[-1] and "A reminder." in server.prompts[-1]


def test_anthropics_tool_runner_falls_back_to_sending_the_whole_conversation(server, connect):
    @anthropic.beta_tool
    def lamp(room: str) -> str:
        """Light a room."""
        return "lit"

    server.script(lambda prompt: "Done." if "returned" in prompt else server.write(HALL))
    client = connect(Messages)
    runner = client.sdk.beta.messages.tool_runner(
        model="any", max_tokens=99, messages=client.user("M-go"), tools=[lamp]
    )
    assert runner.until_done().content[0].text == "Done." and "M-go" in server.prompts[-1]


def test_what_codex_sends(server, connect):
    create = connect(Responses).sdk.responses.create
    tools = [
        {"type": "web_search"},
        {
            "type": "namespace",
            "name": "mcp__home__",
            "description": "Home.",
            "tools": [{"type": "function"} | LAMP["function"]],
        },
        {
            "type": "custom",
            "name": "patch",
            "format": {"type": "grammar", "syntax": "lark", "definition": 'start: "+" /[a-z]/ "\\n"'},
        },
    ]
    server.script(server.write(("mcp__home__lamp", HALL[1]), ("patch", '{"input": "+a\\n"}')))
    lamp, patch = create(model="any", input="Go.", tools=tools, store=False).output
    assert (lamp.namespace, lamp.name, patch.type, patch.input) == (
        "mcp__home__",
        "lamp",
        "custom_tool_call",
        "+a\n",
    )
    history = [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Rules."}]},
        {"role": "user", "content": "Go."},
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "opaque"},
        lamp,
        patch,
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "R-two"},
        {
            "type": "function_call_output",
            "call_id": lamp.call_id,
            "output": [{"type": "input_text", "text": "R-one"}],
        },
        {"type": "function_call_output", "name": "message_user", "output": "M-notice"},
    ]
    create(model="any", input=history, tools=tools, max_output_tokens=1)
    assert '[{"name": "mcp__home__lamp"' in server.prompts[-1] and "M-notice" in server.prompts[-1]
    assert server.prompts[-1].index("R-one") < server.prompts[-1].index("R-two")


def test_previous_responses_are_kept_within_a_bound(server, connect):
    responses = connect(Responses).sdk.responses
    server.script("M-answer")
    first = responses.create(model="any", instructions="M-rules", input="M-first")
    for history in (
        {"previous_response_id": first.id},
        {"input": [{"type": "item_reference", "id": first.output[0].id}]},
    ):
        responses.create(
            model="any",
            **history | {"input": [*history.get("input", []), {"role": "user", "content": "Go."}]},
        )
        assert "M-answer" in server.prompts[-1] and "M-rules" not in server.prompts[-1]
    assert responses.retrieve(first.id).output_text == "M-answer"
    responses.delete(first.id)
    unstored = responses.create(model="any", input="Hi", store=False)
    large = [responses.create(model="any", input="Hi", metadata={"x": "x" * 2**24}).id for _ in range(4)]
    for gone in (first.id, unstored.id, large[0]):
        with pytest.raises(openai.BadRequestError, match="is not stored"):
            responses.create(model="any", input="Hi", previous_response_id=gone)


def test_geminis_own_schema_dialect(server, connect):
    properties = {
        "min_items": types.Schema(type="INTEGER", enum=["1", "2"]),
        "tags": types.Schema(
            type="ARRAY", items=types.Schema(ref="#/defs/tag_name"), min_items=1, max_items=1
        ),
    }
    defs = {"tag_name": types.Schema(type="STRING", enum=["x"])}
    parameters = types.Schema(type="OBJECT", properties=properties, required=list(properties), defs=defs)
    config = {
        "tools": [{"function_declarations": [{"name": "f", "parameters": parameters}]}],
        "tool_config": {"function_calling_config": {"mode": "ANY"}},
        "max_output_tokens": 60,
    }
    call = (
        connect(Gemini)
        .sdk.models.generate_content(model="any", contents="Go.", config=config)
        .function_calls[0]
    )
    assert call.args in ({"min_items": 1, "tags": ["x"]}, {"min_items": 2, "tags": ["x"]})
    nullable = {"type": "STRING", "nullable": True, "maxLength": "3"}
    converted = json_schema(
        {"properties": {"a": nullable, "b": nullable | {"enum": ["x"]}}, "property_ordering": ["b"]}
    )
    assert list(converted["properties"].values()) == [
        {"anyOf": [{"type": "string", "maxLength": 3, "enum": ["x"]}, {"type": "null"}]},
        {"type": ["string", "null"], "maxLength": 3},
    ]


class Order(pydantic.BaseModel):
    order_id: str


@pytest.mark.quality
def test_the_sdks_own_helpers(capable):
    asked, question = [], "Where is my order A-1042?"

    def get_order(order_id: str) -> str:
        """Look up where an order is."""
        asked.append(order_id)
        return "The order is in Lisbon."

    with Responses(capable.url).sdk as sdk:
        messages = [{"role": "user", "content": question}]
        chat = sdk.chat.completions.parse(
            model="any", messages=messages, response_format=Order, temperature=0
        )
        response = sdk.responses.parse(model="any", input=question, text_format=Order, temperature=0)
        assert chat.choices[0].message.parsed == response.output_parsed == Order(order_id="A-1042")
    with Messages(capable.url).sdk as sdk:
        tools, greedy = [anthropic.beta_tool(get_order)], {"temperature": 0}
        runner = sdk.beta.messages.tool_runner(
            model="any", max_tokens=99, messages=messages, tools=tools, extra_body=greedy
        )
        assert "Lisbon" in runner.until_done().content[0].text
    with Gemini(capable.url).sdk as sdk:
        assert (
            "Lisbon"
            in sdk.chats.create(model="any", config={"tools": [get_order]} | greedy)
            .send_message(question)
            .text
        )
    assert asked == ["A-1042"] * 2
