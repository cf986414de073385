"""What needs a model that understands: SmolLM2-1.7B and Granite 4.0 350M, with nothing scripted."""

import os
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from support import adjusted, calls_of, tool

pytestmark = pytest.mark.quality
VOLUME = tool("set_volume", "Set the speaker's volume.", level={"type": "integer", "maximum": 100})
INTEGER = {"type": "integer"}
REGISTER = tool("register", "Register a member.", age=INTEGER | {"minimum": 18})
BOOK = tool("book_table", "Book a table.", seat={"type": "string", "maxLength": 12})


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


def test_parallel_calls(each_model):
    weather = tool("get_weather", "Get the weather in a city.", city={"type": "string"})
    calls = calls_of(each_model.ask("What is the weather in Oslo, in Lima and in Cairo?", tools=[weather]))
    assert [arguments["city"] for _, arguments in calls] == ["Oslo", "Lima", "Cairo"]


@pytest.mark.parametrize(
    ("question", "definition", "rule"),
    [
        ("Set the volume to 250.", VOLUME, "maximum at /level: 250 "),
        (
            "Cool it to -18 degrees.",
            tool("cool", "Cool it.", degrees=INTEGER | {"minimum": 0}),
            "minimum .* -18 ",
        ),
        ("Register Tom, who is fifteen.", REGISTER, "minimum at /age: 15 "),
        (
            "Fly me to Lisbon.",
            tool("fly", "Book a flight.", city={"enum": ["London", "Rome"]}),
            "enum .*Lisbon",
        ),
        ('Book a table with the seat "by the fireplace".', BOOK, "maxLength .*by the fireplace"),
    ],
)
def test_a_value_that_was_asked_for_is_not_bent(each_model, question, definition, rule):
    with pytest.raises(openai.BadRequestError, match=f"breaks {rule}"):
        forced(each_model, question, definition)
    choice = each_model.ask(question, tools=[definition], max_tokens=50)
    assert choice.message.content and not calls_of(choice)


def test_a_value_in_another_spelling_arrives(each_model):
    ship = tool("ship", "Ship the parcel.", zip=INTEGER)
    assert forced(each_model, "Ship it to zip code 02134.", ship) == ({"zip": 2134}, [])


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
