"""Tool calls through the openai SDK, in each dialect."""

import json

import jsonschema
import pytest

from support import calls_of, named, tool, with_schema
from toolbound.decoding.notes import NO_TOOL_FITS, REPEATED_CALL

LAMP = tool("set_lamp", "Switch a lamp.", room={"enum": ["hall", "attic"]}, on={"type": "boolean"})
BELL = tool("ring", "Ring the bell.", times={"type": "integer", "minimum": 1, "maximum": 9})
NOTE = tool("save", "Save a note.", text={"type": "string"})
TOOLS = [LAMP, BELL, NOTE]
HALL = ("set_lamp", '{"room": "hall", "on": true}')
ATTIC = ("set_lamp", '{"room": "attic", "on": true}')
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@both_ways
def test_a_required_call_is_valid(each_dialect, stream):
    choice = each_dialect.ask(
        "Wish me good night.", tools=[LAMP], tool_choice="required", parallel_tool_calls=False, stream=stream
    )
    [(name, arguments)] = calls_of(choice)
    assert (name, choice.finish_reason, choice.message.content) == ("set_lamp", "tool_calls", None)
    jsonschema.validate(arguments, LAMP["function"]["parameters"])


def test_a_named_tool_is_called_exactly_once(each_dialect):
    each_dialect.script(each_dialect.write(("ring", '{"times": 2}'), ("ring", '{"times": 3}')))
    assert calls_of(each_dialect.ask("Go.", tools=TOOLS, tool_choice=named("ring"))) == [
        ("ring", {"times": 2})
    ]


@pytest.mark.parametrize(("mode", "called"), [("auto", []), ("required", ["ring"])])
def test_allowed_tools_narrow_the_choice_and_leave_the_prompt(server, mode, called):
    server.script(lambda prompt: "No lamp." if "was rejected" in prompt else server.write(HALL))
    subset = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [named("ring")]}}
    choice = server.ask("Ring twice.", tools=TOOLS, tool_choice=subset, parallel_tool_calls=False)
    assert [name for name, _ in calls_of(choice)] == called
    assert "Switch a lamp." in server.prompts[0]


def test_auto_holds_arguments_to_the_schema(each_dialect):
    each_dialect.script(each_dialect.write(("set_lamp", '{"room": "cellar", "colour": 3}')))
    [(_, arguments)] = calls_of(each_dialect.ask("Light.", tools=TOOLS, parallel_tool_calls=False))
    jsonschema.validate(arguments, LAMP["function"]["parameters"] | {"additionalProperties": False})


@both_ways
def test_text_then_ten_calls(each_dialect, stream):
    calls = [("save", json.dumps({"text": f"né {n} 🍵"}, ensure_ascii=False)) for n in range(10)]
    each_dialect.script("On it: a <tool is near.\n" + each_dialect.write(*calls))
    choice = each_dialect.ask("Save ten.", tools=TOOLS, stream=stream, max_tokens=500)
    assert (choice.message.content, choice.finish_reason) == ("On it: a <tool is near.", "tool_calls")
    assert [(call.function.name, call.function.arguments) for call in choice.message.tool_calls] == calls
    assert len({call.id for call in choice.message.tool_calls}) == 10


def test_parallel_calls_can_be_switched_off(each_dialect):
    each_dialect.script(each_dialect.write(HALL, HALL))
    assert len(calls_of(each_dialect.ask("Both.", tools=TOOLS, parallel_tool_calls=False))) == 1


@both_ways
def test_none_hides_the_tools_and_allows_no_markup(each_dialect, stream):
    each_dialect.script(each_dialect.write(HALL))
    choice = each_dialect.ask("Use set_lamp.", tools=TOOLS, tool_choice="none", stream=stream, max_tokens=30)
    assert not choice.message.tool_calls
    assert choice.message.content and "<tool" not in choice.message.content
    assert "Switch a lamp." not in each_dialect.prompts[0]


def test_markup_is_plain_text_when_tools_play_no_part(server):
    server.script("Qwen writes <tool_call> first.")
    assert server.ask("How?").message.content == "Qwen writes <tool_call> first."


def test_an_empty_list_of_calls_becomes_an_answer(server):
    server.script(lambda prompt: "Good night." if NO_TOOL_FITS in prompt else "<tool_call>[]</tool_call>")
    choice = server.ask("Wish me good night.", tools=TOOLS)
    assert (choice.message.content, choice.finish_reason) == ("Good night.", "stop")
    assert "<tools>" in server.prompts[-1]


@both_ways
def test_a_cut_anywhere_gives_whole_calls_and_no_markup(each_dialect, stream):
    each_dialect.script("Yes.\n" + each_dialect.write(HALL, HALL))
    whole = each_dialect.create("Go.", tools=[LAMP]).usage.completion_tokens
    counts = set()
    for limit in [*range(2, 9), *range(9, whole, 9)]:
        choice = each_dialect.ask("Go.", tools=[LAMP], max_tokens=limit, stream=stream)
        assert (choice.finish_reason, choice.message.content.strip()) == ("length", "Yes.")
        assert all(arguments == {"room": "hall", "on": True} for _, arguments in calls_of(choice))
        counts.add(len(calls_of(choice)))
    assert counts >= {0, 1}


def test_a_stop_string_does_not_cut_arguments(each_dialect):
    each_dialect.script(each_dialect.write(("save", '{"text": "one STOP two"}')))
    choice = each_dialect.ask("Save.", tools=TOOLS, stop=["STOP", "<", "}"])
    assert calls_of(choice) == [("save", {"text": "one STOP two"})]


def test_arguments_may_hold_the_closing_tag(each_dialect):
    text = 'a </tool_call> "b" \\ \n <tool_call>'
    each_dialect.script(each_dialect.write(("save", json.dumps({"text": text}))))
    assert calls_of(each_dialect.ask("Save.", tools=TOOLS)) == [("save", {"text": text})]


def test_a_raw_line_break_is_escaped_and_does_not_end_the_string(server):
    vocabulary = server.service.vocabulary
    server.script(server.write(("save", r'{"text": "one\ntwo"}')))
    scripted = server.steer

    def steer(prompt, reply, logits):
        scripted(prompt, reply, logits)
        if reply.endswith(b'"one'):
            logits[vocabulary.spell(b"\n")[0]] = logits.max() + 20
            logits[vocabulary.spell(b'"}}')[0]] = logits.max() - 10

    server.steer = steer
    assert calls_of(server.ask("Save.", tools=TOOLS)) == [("save", {"text": "one\ntwo"})]


@pytest.mark.parametrize(
    "definition", [named("ping"), with_schema({}, "ping"), with_schema({"type": "object"}, "ping")]
)
def test_a_tool_without_parameters_gets_an_empty_object(server, definition):
    choice = server.ask("Ping host a.", tools=[definition], tool_choice=named("ping"), stream=True)
    assert choice.message.tool_calls[0].function.arguments == "{}"


def test_calls_and_results_reach_the_model_over_several_laps(each_dialect):
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Ring."}]
    for lap in (1, 2):
        each_dialect.script(each_dialect.write(("ring", f'{{"times": {lap}}}'), (HALL, ATTIC)[lap - 1]))
        message = each_dialect.ask(messages, tools=TOOLS).message
        results = [
            {
                "role": "tool",
                "tool_call_id": call.id,
                "content": [{"type": "text", "text": f"{call.function.name}-{lap}"}],
            }
            for call in reversed(message.tool_calls)
        ]
        messages += [message, *results]
    each_dialect.script("Done.")
    reply = each_dialect.create([*messages, {"role": "system", "content": "Late rule."}], tools=TOOLS)
    prompt = each_dialect.prompts[-1]
    landmarks = ["Be brief.", each_dialect.write(("ring", '{"times": 1}'), HALL), "ring-1", "set_lamp-1"]
    places = [
        prompt.index(text) for text in [*landmarks, '{"times": 2}', "ring-2", "set_lamp-2", "Late rule."]
    ]
    assert places == sorted(places)
    assert reply.choices[0].message.content == "Done."
    assert reply.usage.prompt_tokens_details.cached_tokens > reply.usage.prompt_tokens / 2


LIT = [
    {"role": "user", "content": "Light."},
    {
        "role": "assistant",
        "tool_calls": [
            {
                "id": "1",
                "type": "function",
                "function": {"name": "set_lamp", "arguments": '{"on":true,"room":"hall"}'},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "1", "content": "lit"},
]


@both_ways
@pytest.mark.parametrize(("once_told", "rooms"), [([], []), ([ATTIC], ["attic"]), ([HALL], ["hall"])])
def test_the_fallback_tells_a_model_once_that_it_repeats_a_call(server, stream, once_told, rooms):
    then = server.write(*once_told) if once_told else "It is lit."
    server.script(lambda prompt: then if REPEATED_CALL in prompt else server.write(HALL))
    reply = server.ask(LIT, tools=TOOLS, stream=stream)
    assert [arguments["room"] for _, arguments in calls_of(reply)] == rooms
    assert (reply.message.content, reply.finish_reason) == ((None, "tool_calls") if rooms else (then, "stop"))
    assert server.prompts[-1].count(REPEATED_CALL) == 1


@pytest.mark.parametrize(
    "forced", [{"tool_choice": "required"}, {"response_format": {"type": "json_object"}}]
)
def test_a_forced_reply_is_not_asked_for_plain_text(server, forced):
    server.script(server.write(HALL))
    assert calls_of(server.ask(LIT, tools=TOOLS, **forced))[0][1]["room"] == "hall"
    assert "plain" not in server.prompts[0].partition("lit")[2]
    server.ask(LIT, tools=TOOLS, max_tokens=1)
    assert "plain" in server.prompts[-1].partition("lit")[2]
