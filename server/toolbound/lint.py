"""Finds what makes a tool hard for a model to choose or to call."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from toolbound.chat.relevance import stems
from toolbound.chat.request import Tool
from toolbound.chat.tool_prompt import definition
from toolbound_grammars import Callee, SchemaError
from toolbound_grammars.syntax import to_json

MOST_TOOLS = 20
_CHARACTERS_PER_TOKEN = 3.75
_TWINS = 0.7
_FILLERS = set(stems("a an the this that it to of for and or in on with use tool function do does get"))
_FILLERS |= set(stems("thing stuff data info information something various helper handle process"))
# A name and one of these say enough without a description.
_SELF_EXPLAINING = {"description", "enum", "const", "$ref", "format", "properties"}


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    rule: str
    tools: tuple[str, ...]
    problem: str
    fix: str


@dataclass(frozen=True)
class Report:
    tokens: dict[str, int]
    is_estimate: bool
    findings: list[Finding]


def lint(tools: Sequence[Tool], tokenize: Callable[[str], list[int]] | None = None) -> Report:
    def cost(text: str) -> int:
        return len(tokenize(text)) if tokenize else round(len(text) / _CHARACTERS_PER_TOKEN)

    findings = [finding for tool in tools for finding in _of_one(tool)] + list(_of_all(tools))
    tokens = {tool.name: cost(to_json(definition(tool))) for tool in tools}
    return Report(tokens, tokenize is None, sorted(findings, key=lambda finding: finding.level))


def _of_one(tool: Tool) -> Iterator[Finding]:
    names = (tool.name,)
    try:
        Callee.of(tool.name, tool.input)
    except SchemaError as error:
        problem = f"{error.cause}{f' (at {error.path})' * bool(error.path)}."
        yield Finding("error", "unusable", names, problem, "Correct it; a request with this tool is refused.")
        return
    advice = "Say what the tool does, what it returns, and when to use it."
    words = set(stems(tool.description)) - _FILLERS
    if not tool.description.strip():
        yield Finding("error", "no-description", names, "It has no description.", advice)
    elif len(words) < 2 or len(words | set(stems(tool.name)) - _FILLERS) < 4:
        yield Finding(
            "warning", "vague", names, f"{tool.description!r} says little more than the name.", advice
        )
    if (
        fields := list(_undescribed(definition(tool)["function"]["parameters"]))
        if hasattr(tool.input, "schema")
        else []
    ):
        problem = f"These fields have no description: {', '.join(fields)}."
        yield Finding("warning", "undescribed", names, problem, "Give each a meaning, a unit or an example.")


def _undescribed(schema: Any, path: str = "") -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    yield from _undescribed(schema.get("items"), path)
    for name, member in schema.get("$defs", {}).items() if isinstance(schema.get("$defs"), dict) else ():
        yield from _undescribed(member, f"{name}.")
    for name, member in schema.get("properties", {}).items():
        if isinstance(member, dict) and not any(map(member.get, _SELF_EXPLAINING)):
            yield path + name
        yield from _undescribed(member, f"{path}{name}.")


def _of_all(tools: Sequence[Tool]) -> Iterator[Finding]:
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            yield Finding(
                "error", "same-name", (name,), f"{count} tools have this name.", "Rename or drop one."
            )
    if len(tools) > MOST_TOOLS:
        fix = "Offer only those that the current step needs, or ask for the catalogue."
        yield Finding(
            "warning", "too-many", (), f"{len(tools)} tools; choice gets worse past about a dozen.", fix
        )
    for group in _twins(tools):
        fix = "Merge them into one tool with an enum field, or say in each when to use the other."
        yield Finding("warning", "twins", group, "Their names and descriptions are nearly the same.", fix)


def _twins(tools: Sequence[Tool]) -> list[tuple[str, ...]]:
    words = {tool.name: set(stems(f"{tool.name} {tool.description}")) - _FILLERS for tool in tools}
    groups = {name: {name} for name in words}
    for (first, ours), (second, theirs) in combinations(words.items(), 2):
        if len(ours & theirs) >= _TWINS * len(ours | theirs) > 0 and groups[first] is not groups[second]:
            groups.update(dict.fromkeys(joined := groups[first] | groups[second], joined))
    return list(dict.fromkeys(tuple(sorted(group)) for group in groups.values() if len(group) > 1))
