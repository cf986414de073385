"""What needs a model that understands the question: SmolLM2-1.7B, with nothing scripted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import adjusted, calls_of, tool

pytestmark = pytest.mark.quality
VOLUME = tool("set_volume", "Set the speaker's volume.", level={"type": "integer", "maximum": 100})


def forced(server, question, definition):
    choice = server.ask(question, tools=[definition], tool_choice="required", parallel_tool_calls=False)
    [(_, arguments)] = calls_of(choice)
    return arguments, adjusted(choice)


def test_the_order_lookup_example(capable):
    example = Path(__file__).parents[1] / "examples/order_lookup.py"
    environment = os.environ | {"OPENAI_BASE_URL": f"{capable.url}/v1"}
    output = subprocess.check_output([sys.executable, example], env=environment, text=True)
    calls, _, answer = output.partition("answer:")
    assert calls.count("call: ") == 1 and 'get_order {"order_id": "A-1042"}' in calls
    assert "Friday" in answer


def test_parallel_calls(capable):
    weather = tool("get_weather", "Get the weather in a city.", city={"type": "string"})
    calls = calls_of(capable.ask("What is the weather in Oslo, in Lima and in Cairo?", tools=[weather]))
    assert [arguments["city"] for _, arguments in calls] == ["Oslo", "Lima", "Cairo"]


def test_250_under_a_maximum_of_100_never_becomes_25(capable):
    assert forced(capable, "Set the volume to 250.", VOLUME) == ({"level": 100}, [("/level", "maximum")])
    choice = capable.ask("Set the volume to 250.", tools=[VOLUME])
    assert calls_of(choice) == [("set_volume", {"level": 100})] or (
        choice.message.content and not calls_of(choice)
    )


def test_a_length_bound_chops_no_word(capable):
    book = tool("book_table", "Book a table.", seat={"type": "string", "maxLength": 12})
    arguments, changes = forced(capable, 'Book a table with the seat "by the fireplace".', book)
    assert 0 < len(arguments["seat"]) <= 12 and "firep" not in arguments["seat"].split()
    assert changes == [("/seat", "maxLength")]


def test_decimals_large_integers_and_other_scripts_arrive_exactly(capable):
    pay = tool(
        "pay",
        "Pay into an account.",
        amount={"type": "number", "multipleOf": 0.01, "minimum": 0},
        account={"type": "integer", "maximum": 2**63 - 1},
        city={"type": "string"},
    )
    arguments = {"amount": 19.99, "account": 7300000000000000013, "city": "Zürich"}
    assert forced(capable, "Pay 19.99 into account 7300000000000000013 in Zürich.", pay) == (arguments, [])


def test_a_free_form_object_keeps_its_keys(capable):
    label = tool("set_labels", "Set labels on the server.", labels={"type": "object"})
    arguments, _ = forced(capable, 'Set the labels {"team": "billing", "tier": "gold"}.', label)
    assert arguments == {"labels": {"team": "billing", "tier": "gold"}}
