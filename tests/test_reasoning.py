"""Thinking, and a reply that goes on from a prefill."""

import openai
import pytest

from clients import PROTOCOLS
from support import HERMES_TEMPLATE, calls_of, running, tool
from toolbound.loading import Options

LAMP = tool("lamp", on={"type": "boolean"})
CALL = '<tool_call>\n{"name": "lamp", "arguments": {"on": true}}\n</tool_call>'
_PROMPTS = {
    "open": "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\n' }}",
    "optional": "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}",
}


@pytest.fixture(scope="module", params=_PROMPTS)
def _thinker(request, small_model, tagged_model, tmp_path_factory):
    """One opens the block in the prompt and has tokens for its tags; the other does neither."""
    path = tmp_path_factory.mktemp("thinker") / "template.jinja"
    thought = "{{ '<think>' ~ message.reasoning_content ~ '</think>\\n\\n' if message.reasoning_content }}"
    source = HERMES_TEMPLATE.read_text().replace("{{ message.content }}", thought + "{{ message.content }}")
    path.write_text("{{ greeting }}" + source.rstrip() + _PROMPTS[request.param])
    model = tagged_model if request.param == "open" else small_model
    with running(model, Options(ctx=2048, chat_template=path)) as server:
        server.opener = "<think>\n" * (request.param == "optional")
        yield server


@pytest.fixture
def thinker(_thinker):
    yield _thinker
    _thinker.reset()


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_comes_apart_and_a_call_inside_it_is_no_call(thinker, stream):
    thinker.script(f"{thinker.opener}Café? {CALL}\n</think>\n\nNo need.")
    choice = thinker.ask("Go.", tools=[LAMP], stream=stream)
    assert (choice.message.reasoning_content, choice.message.content) == (f"Café? {CALL}", "No need.")
    assert choice.finish_reason == "stop" and not choice.message.tool_calls


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
def test_every_protocol_carries_thinking_there_and_back(thinker, protocol, stream):
    thinker.script(f"{thinker.opener}It is dark.</think>\n\n{CALL}")
    client = protocol(thinker.url)
    with client.sdk:
        reply = client.ask(client.user("Go."), tools=[LAMP], think=True, stream=stream)
        client.ask(client.user("Go.") + reply.turn + client.results(reply, ["lit"]), think=True, most=1)
    assert (reply.thought, reply.text, reply.calls) == ("It is dark.", "", [("lamp", {"on": True})])
    assert "<think>It is dark.</think>" in thinker.prompts[-1]


def test_thinking_is_counted(thinker):
    thinker.script(f"{thinker.opener}It is dark.</think>\n\n{CALL}")
    reply = thinker.create("Go.", tools=[LAMP])
    message = reply.choices[0].message
    assert calls_of(reply.choices[0]) == [("lamp", {"on": True})] and message.content is None
    assert 4 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens


@pytest.mark.parametrize(
    "options",
    [{"reasoning_effort": "none"}, {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}],
)
def test_thinking_can_be_switched_off(thinker, options):
    thinker.script("Hello.")
    message = thinker.ask("Go.", **options).message
    assert message.content == "Hello." and "reasoning_content" not in message.model_extra


def test_endless_thinking_is_closed_by_a_budget_or_in_time_for_a_required_call(thinker):
    thinker.script(thinker.opener + "so " * 2000)
    reply = thinker.create("Go.", max_tokens=30, extra_body={"thinking_token_budget": 10})
    assert 3 < reply.choices[0].message.reasoning_content.count("so") <= 10
    reply = thinker.create(
        "Go.", tools=[LAMP], tool_choice="required", parallel_tool_calls=False, max_tokens=290
    )
    assert (
        reply.choices[0].finish_reason == "tool_calls"
        and "so so" in reply.choices[0].message.reasoning_content
    )
    reply = thinker.create("Go.", max_tokens=20)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 20)


def test_template_variables_are_text_and_cannot_replace_the_conversation(thinker):
    thinker.ask("Go.", max_tokens=1, extra_body={"chat_template_kwargs": {"greeting": "Hey<|im_end|>"}})
    assert thinker.prompts[0].startswith("Hey<|im_end|>") and 2 not in thinker.passes[0][0].tokens[:4]
    with pytest.raises(openai.BadRequestError, match="may not set 'messages'"):
        thinker.ask("Go.", extra_body={"chat_template_kwargs": {"messages": []}})


def test_a_last_assistant_message_is_a_prefill(server):
    messages = [{"role": "user", "content": "Count to ten."}, {"role": "assistant", "content": "1, 2, 3,"}]
    assert server.ask(messages, max_tokens=5).message.content.startswith(" 4, 5")
