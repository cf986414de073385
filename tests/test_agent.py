"""The client-side loop and its examples, against a real server."""

import asyncio
import json
import threading
from dataclasses import replace
from typing import Literal

import mcp
import pydantic
import pytest
from mcp.server import MCPServer

import order_lookup_agent
import research_agent
import travel_agent
from toolbound.agent import Agent, mcp_tools, tool
from toolbound.client import ServerError


def agent_for(server, tools, *laps, **settings):
    """The model makes each lap's calls, and then answers."""
    texts = [server.write(*((name, json.dumps(arguments)) for name, arguments in lap)) for lap in laps]
    server.script(lambda prompt: [*texts, "Done."][prompt.count("<|im_start|>assistant") - 1])
    agent = tools if isinstance(tools, Agent) else Agent(tools, options={"temperature": 0})
    return replace(agent, base_url=f"{server.url}/v1", **settings)


def paint(colour: Literal["red", "blue"], json: bool = False) -> dict:
    """Paint the wall.

    Args:
        colour: The paint to use.
    """
    return {"painted": colour}


class Note(pydantic.BaseModel):
    """Write a note."""

    text: str = pydantic.Field(alias="Text", description="What it says.")


def test_functions_and_models_become_tools(server):
    assert (tool(paint).description, tool(paint).parameters["properties"]) == (
        "Paint the wall.",
        {
            "colour": {"enum": ["red", "blue"], "type": "string", "description": "The paint to use."},
            "json": {"default": False, "type": "boolean"},
        },
    )
    laps = [("paint", {"colour": "red"})], [("Note", {"Text": "Wet."})]
    run = agent_for(server, [paint, tool(Note, ends_run=True)], *laps).run("Go.")
    assert (run.stop, run.answer.text, run.calls[0].result) == ("finished", "Wet.", '{"painted":"red"}')
    assert str(run).startswith('lap 1: paint {"colour": "red"}\n    ok in ')


def test_parallel_calls_run_together_and_return_by_id(server):
    both = threading.Barrier(2, timeout=20)

    def meet(name: str) -> str:
        both.wait()
        return name.upper()

    run = agent_for(server, [meet], [("meet", {"name": "a"}), ("meet", {"name": "b"})]).run("Go.")
    ids = [call["id"] for call in run.messages[1]["tool_calls"]]
    assert [(m["tool_call_id"], m["content"]) for m in run.messages[2:4]] == list(zip(ids, "AB", strict=True))
    assert (run.stop, run.answer) == ("answered", "Done.")


def test_every_failure_goes_back_to_the_model(server):
    release = threading.Event()

    def crash() -> None:
        raise KeyError("boom")

    def stall() -> None:
        release.wait()

    def flood() -> str:
        return "x" * 150

    tools = [crash, tool(stall, timeout=0.05), flood, tool(paint, needs_approval=True)]
    lap = [("crash", {}), ("stall", {}), ("flood", {}), ("paint", {"colour": "red"})]
    run = agent_for(server, tools, lap, longest_result=100).run("Go.")
    release.set()
    for said in ("KeyError: 'boom'", "within 0.05 seconds", "50 more characters", "did not approve"):
        assert said in server.prompts[-1]
    assert [call.has_failed for call in run.calls] == [True, True, False, True] and run.stop == "answered"


def test_what_other_servers_let_through_goes_back_too(monkeypatch):
    made = [("pint", "{}"), ("paint", '{"colour": "green"}'), ("paint", '{"col'), ("paint", "[]")]
    calls = [
        {"id": str(at), "function": {"name": name, "arguments": text}} for at, (name, text) in enumerate(made)
    ]

    async def reply_of(_, body):
        return {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}

    monkeypatch.setattr("toolbound.agent.loop.reply_of", reply_of)
    run = Agent([paint], most_laps=2).run("Go.")
    assert (run.stop, len(run.calls)) == ("lap_limit", 8) and all(call.has_failed for call in run.calls)
    assert "The tools are: paint." in run.calls[0].result and "colour: Input should be" in run.calls[1].result


def test_a_cut_reply_and_a_refusal_stop_the_run(server):
    agent = agent_for(server, [paint], [("paint", {"colour": "red"})])
    run = replace(agent, options={"max_tokens": 9}).run("Go.")
    assert (run.stop, run.calls) == ("cut", [])
    with pytest.raises(ServerError, match="maximum context length"):
        agent.run("word " * 5000)


def test_an_mcp_servers_tools(server):
    remote = MCPServer("sums")

    @remote.tool()
    def divide(a: int, b: int) -> float:
        """Divide a by b."""
        return a / b

    async def run():
        async with mcp.Client(remote) as client:
            lap = [("divide", {"a": 6, "b": 4}), ("divide", {"a": 1, "b": 0})]
            return await agent_for(server, await mcp_tools(client), lap).run_async("Go.")

    good, bad = asyncio.run(run()).calls
    assert (good.result, bad.has_failed) == ("1.5", True) and "Divide a by b." in server.prompts[0]


@pytest.mark.parametrize(("typed", "bookings"), [("y", ["TB204"]), ("", [])])
def test_the_travel_agent_checks_and_asks(server, monkeypatch, typed, bookings):
    monkeypatch.setattr("builtins.input", lambda _: typed)
    monkeypatch.setattr(travel_agent, "bookings", [])
    searches = (
        [("search_flights", {"origin": "JFK", "destination": to, "date": "2031-05-03"})]
        for to in ("JFK", "LHR")
    )
    run = agent_for(
        server, travel_agent.agent, *searches, [("confirm_flight_booking", {"flight_id": "TB204"})]
    ).run("Go.")
    assert "must differ" in run.calls[0].result and "$480" in run.calls[1].result
    assert travel_agent.bookings == bookings


@pytest.mark.quality
@pytest.mark.parametrize(
    ("example", "question", "names", "fact"),
    [
        (order_lookup_agent, "Where is my order A-1042?", ["get_order"], "Friday"),
        (travel_agent, "Find a flight from JFK to LHR on 2031-05-03.", ["search_flights"], "480"),
        (
            research_agent,
            "Search the web: how much power does the Lune barrage produce?",
            ["web_search", "read_page", "finish"],
            "240",
        ),
    ],
    ids=["order", "travel", "research"],
)
def test_the_examples_on_a_model_that_understands(capable, example, question, names, fact):
    run = replace(example.agent, base_url=f"{capable.url}/v1", approve=lambda call: call.name in names).run(
        question
    )
    assert [call.name for call in run.calls if not call.has_failed] == names and fact in run.answer, str(run)
