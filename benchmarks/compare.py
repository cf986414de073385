"""Times tool calls from Toolbound and llama-server on the same file and threads, alternating case by case."""

import json
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import httpx
import typer
from huggingface_hub import hf_hub_download

from toolbound.cli import DEFAULT_HOME
from toolbound.engine.machine import usable_cores
from toolbound.models.store import resolve

Json = Any
OWN_CASES = Path(__file__).with_name("cases.jsonl")
CORES = usable_cores()
CARD_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@dataclass(frozen=True)
class Side:
    client: httpx.Client
    card: str | None = None
    """A system prompt to carry the tools, for a server that cannot call tools with this model unaided."""

    def run(self, case: Json, temperature: float) -> tuple[float, int]:
        """Seconds and number of calls, just after the same tools came with another question."""
        body = {
            "model": "benchmark",
            "temperature": temperature,
            "max_tokens": 384,
            "messages": case["messages"],
        }
        if self.card:
            system = {
                "role": "system",
                "content": self.card.replace("{{ tools }}", json.dumps(case["tools"])),
            }
            body["messages"] = [system, *case["messages"]]
        else:
            body["tools"] = case["tools"]
        greeting = [*body["messages"][:-1], {"role": "user", "content": "Hello."}]
        self._post(body | {"messages": greeting, "max_tokens": 1})
        start = time.perf_counter()
        message = self._post(body)["choices"][0]["message"]
        seconds = time.perf_counter() - start
        if self.card:
            return seconds, len(re.findall(r'\{"name": "[^"]*", "arguments"', message["content"]))
        return seconds, len(message.get("tool_calls") or [])

    def _post(self, body: Json) -> Json:
        return self.client.post("/v1/chat/completions", json=body).raise_for_status().json()


@contextmanager
def running(command: list[object]) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen([*map(str, command), "--port", str(port)], stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.2)
            else:
                raise SystemExit(f"This did not start: {' '.join(map(str, command))}")
            yield client
    finally:
        process.terminate()
        process.wait()


def card_prompt() -> str:
    """The function-calling prompt that SmolLM2 was trained on, from its model card."""
    card = Path(hf_hub_download(CARD_REPOSITORY, "README.md")).read_text(encoding="utf-8")
    return card.split('Template("""')[1].split('""")')[0]


def report(label: str, pairs: list[tuple[float, float]]) -> None:
    if len(pairs) < 2:
        return
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    low, middle, high = statistics.quantiles([peer / own for own, peer in pairs], n=4, method="inclusive")
    print(
        f"{label} ({len(pairs)} cases): median Toolbound {ours:.2f} s, llama-server {theirs:.2f} s; "
        f"median ratio {middle:.2f}x (quartiles {low:.2f} to {high:.2f})"
    )


def main(
    llama_server: Annotated[Path, typer.Option(exists=True, help="The llama-server program.")],
    cases: Annotated[
        Path, typer.Option(exists=True, help="One JSON object a line, with `messages` and `tools`.")
    ] = OWN_CASES,
    model: str = "smollm2-1.7b-instruct",
    skip: Annotated[int, typer.Option(help="Cases to pass over first.")] = 0,
    limit: int = 60,
    threads: int = CORES,
    temperature: float = 0.0,
    card: Annotated[bool, typer.Option(help="Give llama-server SmolLM2's own tool prompt.")] = True,
    home: Annotated[Path, typer.Option(envvar="TOOLBOUND_HOME")] = DEFAULT_HOME,
) -> None:
    lines = [line for line in cases.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    weights = resolve(model, home).path
    toolbound = Path(sys.executable).with_name("toolbound")
    timed: list[tuple[int, float, float]] = []
    with (
        running([toolbound, "serve", weights, "--threads", threads, "--ctx", 8192]) as own_client,
        running(
            [llama_server, "-m", weights, "-t", threads, "-c", 8192, "-np", 1, "-fa", "on"]
        ) as peer_client,
    ):
        own, peer = Side(own_client), Side(peer_client, card_prompt() if card else None)
        for number, line in enumerate(lines[skip : skip + limit], skip):
            order = (own, peer) if number % 2 else (peer, own)
            results = {side: side.run(json.loads(line), temperature) for side in order}
            (own_time, own_calls), (peer_time, peer_calls) = results[own], results[peer]
            print(
                f"{number}: {own_time:.2f} s, {own_calls} calls | {peer_time:.2f} s, {peer_calls} calls",
                flush=True,
            )
            if own_calls == peer_calls > 0:
                timed.append((own_calls, own_time, peer_time))
    report("One call", [(ours, theirs) for calls, ours, theirs in timed if calls == 1])
    report("Any equal number of calls", [(ours, theirs) for _, ours, theirs in timed])


if __name__ == "__main__":
    typer.run(main)
