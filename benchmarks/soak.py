"""Mixed requests from many clients over all four protocols, a fifth dropped midway. Fails on any fault."""

import json
import random
import re
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import httpx
import psutil
import typer

from sides import Bench, Json, Side, user
from toolbound.cli import DEFAULT_HOME
from toolbound.engine.machine import usable_cores
from toolbound.models.store import resolve
from toolbound_grammars import Violation, validate

_MARKER = re.compile(r"ZQ\d+Z")
_PARAMETERS = {"properties": {"n": {"type": "integer", "minimum": 1, "maximum": 5}}, "required": ["n"]}
_MOST_GROWTH = 1.05


def _request(protocol: int, marker: str, calls: bool, stream: bool) -> tuple[str, Json]:
    """Without tools, the model is led to repeat the marker from its prompt."""
    messages = (
        [user(marker)]
        if calls
        else [user(f"{marker} {marker}"), {"role": "assistant", "content": f"{marker} ZQ"}]
    )
    most, tool = 40 if calls else 6, {"name": "f", "parameters": _PARAMETERS}
    common = {"stream": stream, "parallel_tool_calls": False, "tool_choice": "required" if calls else "auto"}
    if protocol == 0:
        return "/v1/chat/completions", common | {
            "messages": messages,
            "max_tokens": most,
            "tools": [{"function": tool}] * calls,
        }
    if protocol == 1:
        return "/v1/responses", common | {
            "input": messages,
            "max_output_tokens": most,
            "tools": [tool] * calls,
        }
    if protocol == 2:
        choice = {"type": "tool", "name": "f"} if calls else {"type": "auto"}
        tools = [{"name": "f", "input_schema": _PARAMETERS}] * calls
        return "/v1/messages", {
            "stream": stream,
            "messages": messages,
            "max_tokens": most,
            "tools": tools,
            "tool_choice": choice,
        }
    return f"/v1/models/m:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}", {
        "contents": [
            {"role": m["role"].replace("assistant", "model"), "parts": [{"text": m["content"]}]}
            for m in messages
        ],
        "tools": [{"functionDeclarations": [tool]}] * calls,
        "toolConfig": {"functionCallingConfig": {"mode": "ANY" if calls else "AUTO"}},
        "generationConfig": {"maxOutputTokens": 24 if calls else most},
    }


def _gather(value: Json, calls: list[Json], texts: list[str]) -> None:
    """The arguments and the text in any protocol's reply or event."""
    for key, member in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        if key in ("arguments", "partial_json", "args", "input") and member:
            calls.append(json.loads(member) if isinstance(member, str) else member)
        elif key in ("text", "content") and isinstance(member, str):
            texts.append(member)
        else:
            _gather(member, calls, texts)


def _one(side: Side, number: int) -> str:
    chance, marker = random.Random(number), f"ZQ{number + 1000}Z"
    wants_call, is_dropped = chance.random() < 0.3, chance.random() < 0.2
    path, body = _request(number % 4, marker, wants_call, chance.random() < 0.5)
    try:
        with side.client.stream(
            "POST", path, json=body, timeout=chance.uniform(0.02, 1) if is_dropped else 900
        ) as response:
            if is_dropped and response.is_success:
                return "dropped"
            content = response.read().decode()
    except httpx.TimeoutException:
        return "dropped" if is_dropped else "FAULT: timeout"
    if not response.is_success or re.search(r'"error": ?\{', content):
        return f"FAULT: {response.status_code} {content[-200:]}"
    calls: list[Json] = []
    texts = ["ZQ"]
    _gather(
        [json.loads(each) for each in re.findall(r"^(?:data: )?(\{.*)", content, re.MULTILINE)], calls, texts
    )
    try:
        for arguments in calls:
            validate(_PARAMETERS, arguments)
    except Violation:
        return "FAULT: invalid call"
    if wants_call:
        return "valid call" if calls else "FAULT: no call"
    # A weak model may garble its marker, but hardly into that of a request which is open at the same time.
    said = [int(found[2:-1]) - 1000 for found in _MARKER.findall("".join(texts))[:1]]
    if said and said != [number] and abs(said[0] - number) < 64:
        return f"FAULT: request {number} holds the marker of {said[0]}"
    return "own marker" if said == [number] else "other text"


def main(
    requests: int = 5000,
    clients: int = 32,
    home: Annotated[Path, typer.Option(envvar="TOOLBOUND_HOME")] = DEFAULT_HOME,
) -> None:
    outcomes: Counter[str] = Counter()
    bench, megabytes = Bench(Path(), resolve("smollm2-135m-instruct", home).path, usable_cores()), []
    with bench.ours() as side, ThreadPoolExecutor(clients) as pool:
        for outcome in pool.map(lambda number: _one(side, number), range(requests)):
            outcomes[outcome] += 1
            megabytes.append(psutil.Process(side.pid).memory_info().rss / 2**20)
        # The engine checks its cache whenever it falls idle, and fails if that is out of step.
        side.ask([user("Hi")], [], max_tokens=1)
        outcomes["FAULT: the engine failed"] += not side.client.get("/health").is_success
        outcomes["FAULT: 5xx"] += 'status="5' in side.client.get("/metrics").text
    fifth = requests // 5
    early, late = statistics.median(megabytes[fifth : 2 * fifth]), statistics.median(megabytes[-fifth:])
    outcomes["FAULT: memory grew"] += late > _MOST_GROWTH * early
    print(f"{dict(+outcomes)}\nMemory: {early:.0f} MB in the second fifth, {late:.0f} MB in the last.")
    raise typer.Exit(any(name.startswith("FAULT") for name in +outcomes))


if __name__ == "__main__":
    typer.run(main)
