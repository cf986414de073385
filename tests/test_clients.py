"""Agent frameworks on SmolLM2-1.7B, and coding agents on SmolLM2-135M with steered logits."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import pydantic
import pytest

from support import running
from toolbound.api.metrics import Metrics
from toolbound.loading import Options

pytestmark = pytest.mark.clients
NODE = Path(__file__).with_name("node")
QUESTION = "Where is my order A-1042?"


def get_order(order_id: str) -> str:
    """Look up where an order is."""
    return f"The order {order_id} is in Lisbon."


def openai_agents(url):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel("local", openai.AsyncOpenAI(base_url=url, api_key="unused"))
    settings = agents.ModelSettings(temperature=0)
    agent = agents.Agent(
        "orders", model=model, model_settings=settings, tools=[agents.function_tool(get_order)]
    )
    return agents.Runner.run_sync(agent, QUESTION).final_output


def pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("local", provider=OpenAIProvider(base_url=url, api_key="unused"))
    return Agent(model, tools=[get_order], model_settings={"temperature": 0}).run_sync(QUESTION).output


def langchain(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(
        ChatOpenAI(model="local", base_url=url, api_key="unused", temperature=0), [get_order]
    )
    return agent.invoke({"messages": [QUESTION]})["messages"][-1].content


def vercel_ai(url):
    return subprocess.run(
        ["node", NODE / "vercel.js", url, QUESTION], capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("framework", [openai_agents, pydantic_ai, langchain, vercel_ai])
def test_a_framework_finishes_two_laps(capable, framework):
    assert "Lisbon" in framework(f"{capable.url}/v1")


class Member(pydantic.BaseModel):
    name: str
    age: int = pydantic.Field(ge=18)


def extract_with_pydantic_ai(url, text):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("local", provider=OpenAIProvider(base_url=url, api_key="unused"))
    return Agent(model, output_type=Member, model_settings={"temperature": 0}).run_sync(text).output


def extract_with_langchain(url, text, method="json_schema"):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="local", base_url=url, api_key="unused", temperature=0)
    return model.with_structured_output(Member, method=method).invoke(text)


@pytest.mark.parametrize(
    "extract",
    [
        extract_with_pydantic_ai,
        extract_with_langchain,
        partial(extract_with_langchain, method="function_calling"),
    ],
    ids=["pydantic-ai", "langchain-format", "langchain-call"],
)
def test_a_framework_raises_and_does_not_return_a_bent_value(each_model, extract):
    assert extract(f"{each_model.url}/v1", "Tom is 35.") == Member(name="Tom", age=35)
    with pytest.raises(Exception, match="15 is less than the minimum of 18"):
        extract(f"{each_model.url}/v1", "Tom is 15.")


def codex(url, home):
    provider = f'{{name="Toolbound", base_url="{url}/v1", wire_api="responses"}}'
    settings = [f"model_providers.toolbound={provider}", "model_provider=toolbound", "model=local"]
    settings += ["analytics.enabled=false", "check_for_update_on_startup=false", "features.plugins=false"]
    command = ["node", NODE / "node_modules/@openai/codex/bin/codex.js", "exec", "--skip-git-repo-check"]
    command += [word for setting in settings for word in ("-c", setting)]
    return (
        command,
        {"CODEX_HOME": home},
        ("exec_command", {"cmd": "cat note.txt"}),
        "Lisbon",
    )


def claude_code(url, home):
    program = next(NODE.glob("node_modules/@anthropic-ai/claude-code-*/claude"))
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "unused", "CLAUDE_CONFIG_DIR": home}
    variables |= dict.fromkeys(
        ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"], "1"
    )
    return (
        [program, "-p"],
        variables,
        ("Read", {"file_path": f"{home}/note.txt"}),
        "Lisbon",
    )


@pytest.mark.parametrize("agent", [codex, claude_code])
def test_a_coding_agent_runs_a_tool_and_its_second_request_is_cached(
    small_model, tmp_path, monkeypatch, agent
):
    endings = []
    monkeypatch.setattr(Metrics, "record", lambda _, done, __: endings.append(done))
    (tmp_path / "note.txt").write_text("Lisbon")
    with running(small_model, Options(ctx=32768)) as server:
        command, variables, (name, arguments), result = agent(server.url, str(tmp_path))
        server.script(
            lambda prompt: (
                "All done." if f"{name} returned" in prompt else server.write((name, json.dumps(arguments)))
            )
        )
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)} | variables
        ran = subprocess.run(
            [*command, "Read the note."],
            cwd=tmp_path,
            env=environment,
            input="",
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert "All done." in ran.stdout, ran.stdout + ran.stderr
        assert result in server.prompts[-1].rpartition(f"{name} returned")[2]
    print([(done.prompt_tokens, done.cached_tokens) for done in endings])
    assert endings[-1].cached_tokens >= 0.9 * endings[-1].prompt_tokens
