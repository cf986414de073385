"""Choice and time by the number of tools, with and without the catalogue, on a server that is running."""

import asyncio
import json
import random
import statistics
from pathlib import Path

import typer

from toolbound.client import DEFAULT_URL, connect
from toolbound.evaluation.cases import Case, Json, read_cases
from toolbound.evaluation.scoring import attempt

_SIZES = (5, 12, 30)


async def _row(url: str, cases: list[Case], tools: list[Json], catalogue: bool) -> str:
    names = {tool["function"]["name"] for tool in tools}
    fitting = [case for case in cases if case.expected_names[0] in names]
    options = {
        "temperature": 0,
        "max_tokens": 150,
        "parallel_tool_calls": False,
        "toolbound": {"catalogue": catalogue},
    }
    async with connect(url) as http:
        cold = await attempt(http, Case(question="Hello.", tool=[]), tools, options | {"max_tokens": 1})
        outcomes = [await attempt(http, case, tools, options) for case in fitting]
    right, warm = (
        sum(each.is_right for each in outcomes),
        statistics.median(each.seconds for each in outcomes),
    )
    figures = (
        "does not fit | | "
        if cold.error
        else f"{right} of {len(fitting)} | {warm:.1f} s | {cold.seconds:.0f} s"
    )
    return f"| {len(tools)} | {'yes' if catalogue else 'no'} | {figures} |"


def main(tools: Path, url: str = DEFAULT_URL) -> None:
    """TOOLS is the list of github/github-mcp-server, in OpenAI's shape."""
    cases = read_cases(Path(__file__).with_name("github_requests.jsonl"))
    every = {tool["function"]["name"]: tool for tool in json.loads(tools.read_bytes())}
    asked = [every[case.expected_names[0]] for case in random.Random(0).sample(cases, len(cases))]
    print("| Tools | Catalogue | Right tool | Warm call | Reading the tools |\n|---|---|---|---|---|")
    runs = [(list(every.values()), True), *(([tool], False) for tool in asked[:5])]
    for offered, catalogue in runs + [
        (asked[:size], catalogue) for size in _SIZES for catalogue in (False, True)
    ]:
        print(asyncio.run(_row(url, cases, offered, catalogue)), flush=True)


if __name__ == "__main__":
    typer.run(main)
