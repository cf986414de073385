"""Ask, run the calls, send the results, and again. What goes wrong in a tool is a result, never a crash."""

import asyncio
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any, Literal

import httpx2
from pydantic import ValidationError
from pydantic_core import to_json

from toolbound.agent.tools import Json, Tool, ToolError, call, tool
from toolbound.client import DEFAULT_URL, connect, reply_of
from toolbound_grammars import Violation


@dataclass
class Call:
    id: str
    name: str
    arguments: str
    """JSON text."""
    lap: int
    result: str = ""
    """What the model is told."""
    value: Any = None
    """What the tool returned."""
    has_failed: bool = False
    seconds: float = 0.0


@dataclass
class Run:
    messages: list[Json]
    calls: list[Call] = field(default_factory=list)
    answer: Any = None
    """The model's last text, or what a tool with `ends_run` returned."""
    stop: Literal["answered", "finished", "cut", "lap_limit"] = "lap_limit"

    def __str__(self) -> str:
        lines = []
        for each in self.calls:
            lines.append(f"lap {each.lap}: {each.name} {shorten(each.arguments, 200)}")
            outcome = f"{'failed' if each.has_failed else 'ok'} in {each.seconds:.2f} s"
            lines.append(f"    {outcome}: {shorten(each.result, 200)}")
        return "\n".join([*lines, f"{self.stop}: {self.answer}"])


@dataclass
class Agent:
    tools: Iterable[Tool | Callable[..., Any]]
    instructions: str = ""
    base_url: str = field(default_factory=lambda: os.environ.get("OPENAI_BASE_URL", DEFAULT_URL))
    api_key: str | None = field(default=None, repr=False)
    approve: Callable[[Call], Any] | None = None
    """Is asked about each valid call before it runs, one at a time."""
    offer: Callable[[Run], Collection[str]] | None = None
    """The names of the tools for the next lap."""
    most_laps: int = 10
    longest_result: int = 8000
    options: Mapping[str, Json] = field(default_factory=dict)
    """Further request fields, such as `model`, `temperature` and `tool_choice`."""

    def __post_init__(self) -> None:
        tools = [tool(each) for each in self.tools]
        if twins := [name for name, count in Counter(each.name for each in tools).items() if count > 1]:
            raise ValueError(f"Two tools are named {twins[0]!r}.")
        self._tools = {each.name: each for each in tools}

    def run(self, question: str, history: Iterable[Json] = ()) -> Run:
        return asyncio.run(self.run_async(question, history))

    async def run_async(self, question: str, history: Iterable[Json] = ()) -> Run:
        """`history` is an earlier run's `messages`. Raises ServerError if the server refuses or is gone."""
        earlier = list(history) or [{"role": "system", "content": self.instructions}] * bool(
            self.instructions
        )
        run = Run([*earlier, {"role": "user", "content": question}])
        async with connect(self.base_url, self.api_key) as http:
            for lap in range(1, self.most_laps + 1):
                if await self._lap(http, run, lap):
                    break
        return run

    async def _lap(self, http: httpx2.AsyncClient, run: Run, lap: int) -> bool:
        """True when the run is over."""
        offered = {name: self._tools[name] for name in (self.offer(run) if self.offer else self._tools)}
        body = {"model": "local", **self.options, "messages": run.messages}
        choice = await reply_of(
            http, body | ({"tools": [t.definition() for t in offered.values()]} if offered else {})
        )
        message, is_cut = choice["message"], choice["finish_reason"] == "length"
        if is_cut:
            message.pop("tool_calls", None)  # what the model had not finished planning is not run
        run.messages.append(message)
        run.answer = message.get("content")
        calls = [
            Call(c["id"], c["function"]["name"], c["function"]["arguments"], lap)
            for c in message.get("tool_calls") or ()
        ]
        if not calls:
            run.stop = "cut" if is_cut else "answered"
            return True
        asking = asyncio.Lock()
        await asyncio.gather(*(self._answer(each, offered, asking) for each in calls))
        run.calls += calls
        run.messages += [{"role": "tool", "tool_call_id": each.id, "content": each.result} for each in calls]
        for each in calls:
            if not each.has_failed and offered[each.name].ends_run:
                run.answer, run.stop = each.value, "finished"
        return run.stop == "finished"

    async def _answer(self, request: Call, offered: Mapping[str, Tool], asking: asyncio.Lock) -> None:
        began = time.monotonic()
        try:
            request.value = value = await self._dispatch(request, offered, asking)
            text = value if isinstance(value, str) else to_json(value, serialize_unknown=True).decode()
        except (Exception, SystemExit) as error:
            request.has_failed, text = True, f"Error: {_explained(error)}"
        if (excess := len(text) - self.longest_result) > 0:
            text = f"{text[: self.longest_result]}\n[Cut: {excess} more characters were left out.]"
        request.result, request.seconds = text, time.monotonic() - began

    async def _dispatch(self, request: Call, offered: Mapping[str, Tool], asking: asyncio.Lock) -> Any:
        if (chosen := offered.get(request.name)) is None:
            raise ToolError(f"There is no tool {request.name!r}. The tools are: {', '.join(offered)}.")
        try:
            arguments = chosen.parse(json.loads(request.arguments or "{}"))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolError(f"Invalid arguments. {'; '.join(faults)}") from None
        except (Violation, json.JSONDecodeError) as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        if chosen.check and (objection := await call(chosen.check, **arguments)):
            raise ToolError(objection)
        async with asking:
            if not (await call(self.approve, request) if self.approve else not chosen.needs_approval):
                raise ToolError("The user did not approve this call.")
        try:
            async with asyncio.timeout(chosen.timeout) as limit:
                return await call(chosen.function, **arguments)
        except TimeoutError:
            if limit.expired():
                raise ToolError(f"The tool did not finish within {chosen.timeout:g} seconds.") from None
            raise


def _explained(error: BaseException) -> str:
    return str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
