"""Runs cases, and sums their outcomes up."""

import json
import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import httpx2
import numpy as np

from toolbound.client import ServerError, reply_of
from toolbound.evaluation.cases import Call, Case, Json
from toolbound_grammars import SchemaError, Violation, validate

NO_CALL = "(no call)"
_Z = 1.96


@dataclass(frozen=True)
class Outcome:
    case: Case
    calls: list[Call]
    seconds: float
    is_valid: bool
    error: str = ""

    @property
    def has_right_tools(self) -> bool:
        return not self.error and self.case.has_right_tools(self.calls)

    @property
    def is_right(self) -> bool:
        return not self.error and self.case.is_right(self.calls)


def call_of(function: Json) -> Call:
    try:
        return Call(function["name"], json.loads(function["arguments"]))
    except (ValueError, TypeError):
        return Call(function["name"], None)


def judged(case: Case, tools: list[Json], calls: list[Call], seconds: float) -> Outcome:
    schemas = {
        each["function"]["name"]: each["function"].get("parameters", {})
        for each in tools
        if "function" in each
    }
    try:
        for name, arguments in calls:
            validate(schemas.get(name, False) if isinstance(arguments, dict) else False, arguments)
    except (Violation, SchemaError, TimeoutError):
        return Outcome(case, calls, seconds, is_valid=False)
    return Outcome(case, calls, seconds, is_valid=True)


async def attempt(http: httpx2.AsyncClient, case: Case, tools: list[Json], options: Json) -> Outcome:
    """Raises ServerError if no case could succeed."""
    began = time.perf_counter()
    try:
        choice = await reply_of(http, options | {"messages": case.messages, "tools": tools})
    except ServerError as error:
        if error.status in (None, 401, 403, 404):
            raise
        return Outcome(case, [], time.perf_counter() - began, True, str(error))
    calls = [call_of(each["function"]) for each in choice["message"].get("tool_calls") or ()]
    return judged(case, tools, calls, time.perf_counter() - began)


def share(count: int, total: int) -> Json:
    """With Wilson's 95% interval."""
    middle = (count + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return {"count": count, "of": total, "low": max(0, middle - reach), "high": min(1, middle + reach)}


def _latency(seconds: list[float]) -> Json:
    medians = np.median(np.random.default_rng(0).choice(seconds, (1000, len(seconds))), axis=1)
    low, high = map(float, np.percentile(medians, [2.5, 97.5]))
    return {
        "median": statistics.median(seconds),
        "low": low,
        "high": high,
        "p95": float(np.percentile(seconds, 95)),
    }


def _confusions(outcome: Outcome) -> list[tuple[str, str]]:
    expected, made = Counter(outcome.case.expected_names), Counter(call.name for call in outcome.calls)
    if outcome.case.tool:
        made = Counter(call.name for call in outcome.calls[:1])
    return list(zip_longest((expected - made).elements(), (made - expected).elements(), fillvalue=NO_CALL))


def summary(outcomes: Sequence[Outcome]) -> Json:
    total = len(outcomes)
    confused = Counter(
        pair for each in outcomes if not (each.has_right_tools or each.error) for pair in _confusions(each)
    )
    categories: dict[str, list[bool]] = {}
    for each in outcomes:
        categories.setdefault(each.case.category, []).append(each.is_right)
    return {
        "right_tool": share(sum(each.has_right_tools for each in outcomes), total),
        "right_arguments": share(sum(each.is_right for each in outcomes), total),
        "invalid_calls": share(sum(not each.is_valid for each in outcomes), total),
        "refused": share(sum(bool(each.error) for each in outcomes), total),
        "seconds": _latency([each.seconds for each in outcomes]),
        "categories": {name: share(sum(marks), len(marks)) for name, marks in categories.items() if name},
        "confusions": [
            {"expected": a, "called": b, "count": count} for (a, b), count in confused.most_common()
        ],
        "failures": [
            {
                "id": each.case.id,
                "expected": each.case.tool or each.case.answers,
                "got": each.error or each.calls,
            }
            for each in outcomes
            if not each.is_right
        ],
    }


def comparison(first: Sequence[Outcome], second: Sequence[Outcome]) -> Json:
    """The cases that changed, and how often chance alone gives a split so uneven (McNemar's exact test)."""
    changed = [b for a, b in zip(first, second, strict=True) if a.is_right != b.is_right]
    fixed, broken = ([each.case.id for each in changed if each.is_right is mark] for mark in (True, False))
    tail = sum(math.comb(len(changed), count) for count in range(min(len(fixed), len(broken)) + 1))
    return {"fixed": fixed, "broken": broken, "p_value": min(1, 2 * tail / 2 ** len(changed))}
