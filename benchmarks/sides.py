"""Toolbound and llama-server as processes, behind one interface."""

import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import hf_hub_download

from toolbound.evaluation.cases import Call
from toolbound.evaluation.scoring import call_of

Json = Any
CONTEXT = 8192


@dataclass(frozen=True)
class Timed:
    seconds: float
    calls: list[Call]
    reply: Json

    @property
    def message(self) -> Json:
        return self.reply["choices"][0]["message"]


@cache
def _card_prompt() -> str:
    """The function-calling prompt that SmolLM2 was trained on, from its model card."""
    card = Path(hf_hub_download("HuggingFaceTB/SmolLM2-1.7B-Instruct", "README.md")).read_text(
        encoding="utf-8"
    )
    return card.split('Template("""')[1].split('""")')[0]


def _calls_in_text(text: str) -> list[Call]:
    if not (found := re.search(r"<tool_call>(.*?)(?:</tool_call>|$)", text, re.DOTALL)):
        return []
    try:
        return [Call(each["name"], each.get("arguments")) for each in json.loads(found[1])]
    except (ValueError, LookupError, TypeError):
        return [Call("", None)]


@dataclass(frozen=True)
class Side:
    client: httpx.Client
    pid: int
    start_seconds: float
    needs_card: bool = False
    """SmolLM2's template has no tools, so llama-server gets them in the model card's prompt."""

    def post(self, path: str, body: Json) -> tuple[float, httpx.Response]:
        began = time.perf_counter()
        response = self.client.post(path, json=body).raise_for_status()
        return time.perf_counter() - began, response

    def ask(self, messages: list[Json], tools: list[Json], **options: Any) -> Timed:
        body = {"model": "benchmark", "temperature": 0, "max_tokens": 384, "messages": messages} | options
        if tools and self.needs_card:
            rules = _card_prompt().replace("{{ tools }}", json.dumps(tools))
            body["messages"] = [{"role": "system", "content": rules}, *messages]
            body.pop("tool_choice", None)
        elif tools:
            body["tools"] = tools
        seconds, response = self.post("/v1/chat/completions", body)
        message = response.json()["choices"][0]["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [call_of(each) for each in functions]
        if not calls and "tools" not in body:
            calls = _calls_in_text(message["content"] or "")
        return Timed(seconds, calls, response.json())

    def warm(self, messages: list[Json], tools: list[Json]) -> Timed:
        """The same tools with another question."""
        return self.ask([*messages[:-1], user("Hello.")], tools, max_tokens=1)

    def metric(self, name: str) -> float:
        return float(re.findall(rf"^{name} (\S+)", self.client.get("/metrics").text, re.MULTILINE)[0])

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) / 1024


def user(text: str) -> Json:
    return {"role": "user", "content": text}


@contextmanager
def _running(command: list[object], needs_card: bool = False) -> Iterator[Side]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    began = time.perf_counter()
    process = subprocess.Popen([*map(str, command), "--port", str(port)], stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False) as client:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.05)
            else:
                raise SystemExit(f"This did not start: {' '.join(map(str, command))}")
            yield Side(client, process.pid, time.perf_counter() - began, needs_card)
    finally:
        process.terminate()
        process.wait()


@dataclass(frozen=True)
class Bench:
    llama_server: Path
    weights: Path
    threads: int
    needs_card: bool = True

    def ours(self, *more: object) -> AbstractContextManager[Side]:
        """Without the disk cache, whose writing would fall into the peer's turn."""
        program = Path(sys.executable).with_name("toolbound")
        return _running(
            [
                program,
                "serve",
                self.weights,
                "--threads",
                self.threads,
                "--ctx",
                CONTEXT,
                "--disk-cache",
                0,
                *more,
            ]
        )

    def peer(self, *more: object) -> AbstractContextManager[Side]:
        settings = ["-m", self.weights, "-t", self.threads, "-c", CONTEXT, "-fa", "on", "-np", 1, "-cram", 0]
        return _running([self.llama_server, *settings, *more], self.needs_card)
