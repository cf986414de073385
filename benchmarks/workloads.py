"""Each function times one kind of work on both servers, in turn, and gives rows for the table."""

import inspect
import json
import statistics
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from sides import Bench, Json, Side, user
from toolbound.chat.tool_prompt import system_text
from toolbound.evaluation.cases import Case
from toolbound.evaluation.scoring import judged
from toolbound_grammars import FALLBACK
from toolbound_grammars.syntax import to_json

T = TypeVar("T")
_SUBSET = 10
_CITIES = ["Oslo", "Lima", "Porto", "Kyoto", "Accra", "Quito", "Perth", "Turin"]


@dataclass
class Row:
    work: str
    target: float | None = None
    pairs: list[tuple[float, float]] = field(default_factory=list)
    """Toolbound's seconds and llama-server's."""
    note: str = ""


def _in_turn(turn: int, ours: Side, peer: Side, run: Callable[[Side], T]) -> tuple[T, T]:
    results = {side: run(side) for side in ((ours, peer) if turn % 2 else (peer, ours))}
    return results[ours], results[peer]


def _tool(name: str, description: str, **kinds: str) -> Json:
    properties = {key: {"type": kind, "description": f"The {key}."} for key, kind in kinds.items()}
    parameters = {"type": "object", "properties": properties, "required": list(kinds)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


_TRAVEL = [
    _tool("get_forecast", "Get the weather forecast for a city.", city="string", days="integer"),
    _tool("find_hotel", "Find a hotel in a city.", city="string", nights="integer", guests="integer"),
    _tool(
        "convert_currency",
        "Convert money between currencies.",
        amount="number",
        source="string",
        target="string",
    ),
]


def _streamed(case: Case) -> dict[str, tuple[str, Json]]:
    """A number keeps one protocol's question from being found in the cache by the next."""
    functions = [tool["function"] for tool in case.tools]
    *earlier, last = case.messages
    common = {"model": "benchmark", "stream": True, "temperature": 0.7, "top_p": 0.95, "seed": 0}
    turns = [[*earlier, user(f"{number}. {last['content']}")] for number in range(1, 5)]
    renamed = [{"name": f["name"], "description": f["description"]} for f in functions]
    anthropic = [f | {"input_schema": g["parameters"]} for f, g in zip(renamed, functions, strict=True)]
    gemini = [f | {"parametersJsonSchema": g["parameters"]} for f, g in zip(renamed, functions, strict=True)]
    return {
        "Chat Completions": (
            "/v1/chat/completions",
            common | {"messages": turns[0], "tools": case.tools, "max_tokens": 384},
        ),
        "Responses": (
            "/v1/responses",
            common | {"input": turns[1], "tools": functions, "max_output_tokens": 384},
        ),
        "Messages": ("/v1/messages", common | {"messages": turns[2], "tools": anthropic, "max_tokens": 384}),
        "Gemini": (
            "/v1/models/benchmark:streamGenerateContent?alt=sse",
            {
                "contents": [{"role": m["role"], "parts": [{"text": m["content"]}]} for m in turns[3]],
                "tools": [{"functionDeclarations": gemini}],
                "generationConfig": common | {"maxOutputTokens": 384},
            },
        ),
    }


def one_call(bench: Bench, cases: list[Case]) -> Iterator[Row]:
    warm, cold = Row("One call, tools already seen", 2), Row("A prompt never seen before", 0.97)
    same, undrafted = Row(f"The first {_SUBSET} of those"), Row("… without drafts: forced tokens alone")
    effects: Counter[tuple[bool, bool]] = Counter()
    streams: dict[str, Row] = {}
    passes, plain_passes, tokens, inside, right = [], [], [], 0.0, [0, 0]
    with bench.ours() as ours, bench.peer() as peer, bench.ours("--no-drafts") as plain:
        for turn, case in enumerate(cases):
            first = _in_turn(turn, ours, peer, lambda side: side.warm(case.messages, case.tools))
            cold.pairs.append((first[0].seconds, first[1].seconds))
            before, passes_before = ours.metric("toolbound_model_seconds"), ours.metric("toolbound_passes")
            own, other = _in_turn(turn, ours, peer, lambda side: side.ask(case.messages, case.tools))
            right = [
                count + judged(case, case.tools, each.calls, 0).is_right
                for count, each in zip(right, (own, other), strict=True)
            ]
            inside_now, passes_now = ours.metric("toolbound_model_seconds"), ours.metric("toolbound_passes")
            rules = {"role": "system", "content": system_text(to_json(case.tools), FALLBACK)}
            free = ours.ask([rules, *case.messages], [], max_tokens=200)
            effects[case.is_right(free.calls), case.is_right(own.calls)] += 1
            if not len(own.calls) == len(other.calls) == 1:
                continue
            warm.pairs.append((own.seconds, other.seconds))
            inside += inside_now - before
            tokens.append(other.reply["usage"]["completion_tokens"])
            passes.append(passes_now - passes_before)
            if len(same.pairs) < _SUBSET:
                same.pairs.append(warm.pairs[-1])
                plain.warm(case.messages, case.tools)
                passes_before = plain.metric("toolbound_passes")
                undrafted.pairs.append((plain.ask(case.messages, case.tools).seconds, other.seconds))
                plain_passes.append(plain.metric("toolbound_passes") - passes_before)
                bodies = _streamed(case)
                sampled = peer.ask(bodies["Messages"][1]["messages"], case.tools, temperature=0.7, seed=0)
                for name, request in bodies.items():
                    row = streams.setdefault(
                        name, Row(f"… at temperature 0.7, streamed, through {name}", 1.8)
                    )
                    row.pairs.append((ours.post(*request)[0], sampled.seconds))
    outside = 1 - inside / sum(seconds for seconds, _ in warm.pairs)
    warm.note = (
        f"Median passes {statistics.median(passes):g} against {statistics.median(tokens):g}; "
        f"{outside:.1%} of our time outside llama.cpp; right in {right[0]} against {right[1]} of {len(cases)}"
    )
    warm.note += f"; the constraint made {effects[False, True]} right and {effects[True, False]} wrong"
    undrafted.note = f"Median passes {statistics.median(plain_passes):g}"
    yield from (warm, same, undrafted, *streams.values(), cold)


def small_model(bench: Bench, cases: list[Case]) -> Iterator[Row]:
    """This model seldom calls by itself, so both sides are held to one call of the right tool."""
    row = Row(
        "One call on SmolLM2-135M", 1.5, note="Both held to the right tool; llama-server by a JSON schema"
    )
    with bench.ours() as ours, bench.peer() as peer:
        for turn, case in enumerate(cases):
            function = next(
                t["function"] for t in case.tools if t["function"]["name"] == case.expected_names[0]
            )
            parts = {"name": {"const": function["name"]}, "arguments": function["parameters"]}
            options = {
                ours: {"tool_choice": {"type": "function", "function": {"name": function["name"]}}},
                peer: {"json_schema": {"type": "object", "properties": parts, "required": list(parts)}},
            }
            _in_turn(turn, ours, peer, lambda side: side.warm(case.messages, case.tools))
            both = _in_turn(
                turn,
                ours,
                peer,
                lambda side: side.ask(case.messages, case.tools, max_tokens=150, **options[side]),
            )
            if all(each.reply["choices"][0]["finish_reason"] != "length" for each in both):
                row.pairs.append((both[0].seconds, both[1].seconds))
    yield row


def copying(bench: Bench) -> Iterator[Row]:
    """The text is in the conversation already, as a file that an agent has read is."""
    tools = [_tool("write_file", "Write text to a file.", path="string", content="string")]
    row = Row(
        "A call that copies about 300 tokens",
        2,
        note="llama-server with the better of n-gram drafts and none",
    )
    sources = [textwrap.TextWrapper, tempfile.SpooledTemporaryFile, statistics, json.JSONDecoder.__init__]
    with bench.ours() as ours, bench.peer() as peer, bench.peer("--spec-type", "ngram-simple") as drafting:
        for source in sources:
            text = " ".join((inspect.getdoc(source) or "").replace('"', "").split())[:1400]
            read = [user(f"Here is a text:\n{text}"), {"role": "assistant", "content": "I have read it."}]
            messages = [*read, user("Write that whole text, word for word, to the file a.txt.")]
            results = []
            for side in (ours, peer, drafting):
                side.warm(messages, tools)
                results.append(side.ask(messages, tools, max_tokens=600))
            sizes = [len(str(each.calls)) for each in results]
            if min(sizes) > 0.8 * max(max(sizes), len(text)):
                row.pairs.append((results[0].seconds, min(each.seconds for each in results[1:])))
    yield row


def eight_clients(bench: Bench) -> Iterator[Row]:
    def calls_each(side: Side, lap: int) -> float:
        def client(city: str) -> int:
            questions = (
                f"In {city}, find a hotel for {lap + 2} nights and 3 guests.",
                f"{city}'s weather for the next {lap + 2} days?",
            )
            return sum(len(side.ask([user(f"{lap}. {question}")], _TRAVEL).calls) for question in questions)

        began = time.perf_counter()
        with ThreadPoolExecutor(8) as pool:
            calls = sum(pool.map(client, _CITIES))
        return (time.perf_counter() - began) / calls

    with bench.ours() as ours, bench.peer("-np", 8, "--kv-unified") as peer:
        pairs = [_in_turn(lap, ours, peer, lambda side: calls_each(side, lap)) for lap in range(4)]
    yield Row("Seconds for each call, eight clients at once", 1.5, pairs[1:])


def restart(bench: Bench, tools: list[Json]) -> Iterator[Row]:
    question = [user("Create a branch named hotfix in the repository acme/widgets.")]
    with tempfile.TemporaryDirectory() as folder:
        cached, slots = ("--home", folder, "--disk-cache", 8192), ("--slot-save-path", folder)
        with bench.ours(*cached) as ours:
            ours.warm(question, tools)
        with bench.peer(*slots) as peer:
            cold = peer.ask(question, tools).seconds
            peer.warm(question, tools)
            peer.post("/slots/0?action=save", {"filename": "slot"})
        with bench.ours(*cached) as ours:
            own = ours.ask(question, tools).seconds
        with bench.peer(*slots) as peer:
            restored = (
                peer.post("/slots/0?action=restore", {"filename": "slot"})[0]
                + peer.ask(question, tools).seconds
            )
    yield Row(f"First call after a restart, {len(tools)} GitHub tools", 10, [(own, cold)])
    yield Row("… against llama-server's manual slot restore", None, [(own, restored)])


def conversation(bench: Bench) -> Iterator[Row]:
    def six_laps(side: Side, city: str) -> float:
        questions = [
            f"What is the weather in {city} for the next 3 days?",
            "Find a hotel there for 4 nights and 2 guests.",
        ]
        questions += ["Convert 480 USD to EUR.", "What is the weather in Rome for the next 5 days?"]
        questions += ["Find a hotel in Rome for 2 nights and 2 guests.", "Convert 310 EUR to GBP."]
        messages, results, seconds = [], "", 0.0
        for number, question in enumerate(questions):
            messages.append(user(results + question))
            reply = side.ask(messages, _TRAVEL)
            calls = json.dumps([call._asdict() for call in reply.calls])
            messages.append({"role": "assistant", "content": f"<tool_call>{calls}</tool_call>"})
            results, seconds = (
                f'The call returned:\n{{"ok": true, "reference": {7300 + number}}}\n\n',
                seconds + reply.seconds,
            )
        return seconds

    laps, text = Row("Six laps from cold", 1.3), Row("A plain answer of 100 tokens", 0.97)
    start = Row("From the command to ready")
    for turn, city in enumerate(_CITIES[:3]):
        with bench.ours() as ours, bench.peer() as peer:
            start.pairs.append((ours.start_seconds, peer.start_seconds))
            laps.pairs.append(_in_turn(turn, ours, peer, lambda side: six_laps(side, city)))
            story = [user(f"Write a long story about {city}.")]
            text.pairs.append(
                _in_turn(turn, ours, peer, lambda side: side.ask(story, [], max_tokens=100).seconds)
            )
            laps.note = f"Peak memory {ours.peak_megabytes():.0f} MB against {peer.peak_megabytes():.0f} MB"
    yield from (laps, text, start)
