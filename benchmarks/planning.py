"""Times what comes before the model: parsing, rendering, tokenizing and compiling."""

import json
import statistics
import time
from collections.abc import Iterator
from itertools import count, cycle, islice

from sides import Json, user
from toolbound.api.openai_chat_request import ChatRequest
from toolbound.loading import Options, load
from toolbound.models.store import StoredModel

_SIZES = ((1, 2), (117, 2), (1000, 2), (1, 500), (1, 5000))
_CONTEXT = 400_000  # so that nothing is refused


def table(model: StoredModel, tools: list[Json]) -> Iterator[str]:
    runs = count()

    def body(tool_count: int, message_count: int) -> bytes:
        """Each one's schemas differ, so that only a repeat finds them compiled."""
        run, functions = next(runs), (tool["function"] for tool in islice(cycle(tools), tool_count))
        own = [
            f | {"name": f"{f['name']}{n}", "parameters": f["parameters"] | {"$comment": f"{run} {n}"}}
            for n, f in enumerate(functions)
        ]
        turns = cycle(
            [
                {"role": "assistant", "content": "Here is what I found. " * 5},
                user("And what about this one? " * 5),
            ]
        )
        messages = list(islice(turns, message_count))
        return json.dumps({"messages": messages, "tools": [{"function": each} for each in own]}).encode()

    yield "| Tools | Messages | Prompt tokens | New | Repeated |\n|---|---|---|---|---|"
    with load(model, Options(ctx=_CONTEXT)) as service:
        for sizes in _SIZES:
            times: tuple[list[float], ...] = ([], [])
            for content in (body(*sizes) for _ in range(3)):
                for own in times:
                    began = time.perf_counter()
                    length = len(service.plan(ChatRequest.parse(content).request()).prompt.tokens)
                    own.append(1000 * (time.perf_counter() - began))
            new, repeated = map(statistics.median, times)
            yield f"| {sizes[0]} | {sizes[1]} | {length:,} | {new:.0f} ms | {repeated:.0f} ms |"
