"""Many tools: one line each until the model has picked."""

import openai
import pytest

from clients import PROTOCOLS
from support import calls_of, named, tool

TOOLS = [
    tool(
        f"act_{n}",
        f"Does job {n}. Not in the list.",
        code={"enum": [n], "description": f"M-{n} " + "word " * 50},
    )
    for n in range(100)
]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("choice", ["auto", "required", "act_77"])
def test_tools_that_do_not_fit_stay_callable(server, protocol, choice):
    server.script(server.write(("act_77", '{"code": 77}'), ("act_3", '{"code": 3}')))
    client = protocol(server.url)
    with client.sdk:
        reply = client.ask(client.user("Go."), tools=TOOLS, choice=choice, most=40)
    assert reply.calls[0] == ("act_77", {"code": 77}) and reply.prompt_tokens < 2000


def test_a_definition_is_shown_once_picked_and_the_list_is_a_cached_prefix(each_dialect):
    server = each_dialect
    server.script(server.write(("act_77", '{"code": 77}'), ("act_3", '{"code": 3}')))
    choice = server.ask("Go.", tools=TOOLS)
    assert len(calls_of(choice)) == 2 and choice.model_extra["toolbound"] == {"catalogue": True}
    assert "act_99: Does job 99.\n" in server.prompts[0] and "M-" not in server.prompts[0]
    assert [n for n in range(100) if f"M-{n} " in server.prompts[-1]] == [3, 77]
    usage = server.create("Other.", tools=TOOLS, max_tokens=1).usage
    assert usage.prompt_tokens_details.cached_tokens > 0.9 * usage.prompt_tokens


def test_it_is_used_on_request_and_never_hides_a_long_history(server):
    options = {"tool_choice": named("act_1"), "max_tokens": 1}
    assert "toolbound" not in server.ask("Go.", tools=TOOLS[:3], **options).model_extra
    asked = server.ask("Go.", tools=TOOLS[:3], extra_body={"toolbound": {"catalogue": True}}, **options)
    assert asked.model_extra["toolbound"] == {"catalogue": True}
    for question, tools, wanted in (("Go.", TOOLS, False), ("word " * 3800, TOOLS[:3], None)):
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            server.ask(question, tools=tools, extra_body={"toolbound": {"catalogue": wanted}})


def test_a_close_choice_leans_to_the_tool_that_the_request_names(server):
    tools = [tool("paint", "Paint a wall."), tool("water", "Water the plants.")]
    paint, water = (server.service.vocabulary.spell(name)[0] for name in (b"paint", b"water"))
    server.steer = lambda _, reply, logits: (
        reply.endswith(b'"name": "') and logits.put([paint, water], [99, 98])
    )
    for catalogue, name in ((False, "paint"), (True, "water")):
        options = {"extra_body": {"toolbound": {"catalogue": catalogue}}, "parallel_tool_calls": False}
        assert (
            calls_of(server.ask("My plants are dry.", tools=tools, tool_choice="required", **options))[0][0]
            == name
        )
