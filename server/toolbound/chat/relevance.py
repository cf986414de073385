"""Ranks tools by the words that they share with a request (BM25)."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from toolbound.chat.request import Message, Tool

# Chinese, Japanese and Thai have no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_\u3040-\u9fff]+")
_NAME_WEIGHT = 3
_READ = 2000  # characters of a request, from each end


def stems(text: str) -> list[str]:
    return [re.sub(r"(?<=...)(?:ies|es|s|ed|ing|e|y)$", "", word.lower())[:7] for word in _WORD.findall(text)]


COMMON = set(
    stems(
        "a an the of in on to for from by with and or is are do does it this that any about as at what which"
    )
)


@lru_cache(maxsize=16)
def _weights(tools: tuple[tuple[str, str], ...]) -> dict[str, dict[int, float]]:
    """For each stem, its weight in each tool that has it."""
    counts = [Counter(stems(name) * _NAME_WEIGHT + stems(description[:300])) for name, description in tools]
    mean = sum(each.total() for each in counts) / len(counts) or 1
    weights: dict[str, dict[int, float]] = {}
    for index, each in enumerate(counts):
        for stem, count in each.items():
            weights.setdefault(stem, {})[index] = count / (count + 1.2 * (0.25 + 0.75 * each.total() / mean))
    return {
        stem: {index: weight * math.log(1 + len(tools) / len(found)) for index, weight in found.items()}
        for stem, found in weights.items()
    }


def scores(tools: Sequence[Tool], messages: Sequence[Message]) -> list[float]:
    """For the user's last message."""
    totals = [0.0] * len(tools)
    if tools[1:]:
        asked = next((message.text for message in reversed(messages) if message.role == "user"), "")
        weights = _weights(tuple((tool.name, tool.description) for tool in tools))
        for stem in dict.fromkeys(stems(f"{asked[:_READ]} {asked[-_READ:]}")):
            for index, weight in weights.get(stem, {}).items() if stem not in COMMON else ():
                totals[index] += weight
    return totals


def ranked(tools: Sequence[Tool], messages: Sequence[Message]) -> list[Tool]:
    totals = scores(tools, messages)
    return [tools[index] for index in sorted(range(len(tools)), key=lambda index: -totals[index])]
