"""How often a server's calls are right, and how often it sends another value than was asked for."""

from collections import Counter

import httpx

from sides import Json, Side, user
from toolbound.evaluation.cases import Case
from toolbound.evaluation.scoring import Outcome, judged, summary


def _outcome(side: Side, case: Case) -> Outcome:
    try:
        return judged(case, case.tools, side.ask(case.messages, case.tools).calls, 0)
    except httpx.HTTPStatusError as error:
        return Outcome(case, [], 0, is_valid=True, error=error.response.text)


def calls(side: Side, cases: list[Case]) -> Json:
    """A request that the server refuses counts as wrong."""
    scores = summary([_outcome(side, case) for case in cases])
    counts = {name: scores[name]["count"] for name in ("right_arguments", "invalid_calls", "refused")}
    return counts | {name: share["count"] for name, share in scores["categories"].items()}


def _verdict(side: Side, case: Json, choice: str) -> str:
    tools = [{"type": "function", "function": case["tool"]}]
    options = {"tool_choice": choice, "parallel_tool_calls": False, "max_tokens": 100}
    try:
        made = side.ask([user(case["question"])], tools, **options).calls
    except httpx.HTTPStatusError:
        made = []
    if not made:
        return "missed" if case["accepted"] else "held"
    if not judged(Case(question=case["question"], answers=[]), tools, made, 0).is_valid:
        return "invalid"
    return "right" if any(value in case["accepted"] for value in made[0].arguments.values()) else "bent"


def values(side: Side, cases: list[Json]) -> Json:
    """Each case has a `question`, a `tool` with one argument, and the values that are `accepted` for it.

    Where there are none, no valid value says what was asked, and a valid call is bent.
    """
    return dict(Counter(_verdict(side, case, choice) for case in cases for choice in ("auto", "required")))
