"""Finds out a chat template's habits by rendering samples through it. A model's name plays no part."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Literal

from toolbound.chat.template import GREETING, Json, Template
from toolbound_grammars import FALLBACK, Dialect
from toolbound_grammars.dialects import TAG, nine_characters
from toolbound_grammars.inference import SAMPLE_PARAMETERS, SAMPLES, infer

_ANSWER = {"role": "assistant", "content": "probe_answer"}
_THINKING = {"enable_thinking": True, "thinking": True}
_NOT_THINKING = dict.fromkeys(_THINKING, False)
_CALL_TURN_ENDS = ("<|call|>", "<|tool_response>", "<|eom_id|>", "<|observation|>")
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "content")
_SCHEMA_WORDS = ("description", "type", "properties", "required", "nullable", "items", "enum", "title")


@dataclass(frozen=True)
class Reasoning:
    open: str
    close: str
    after: str = "\n\n"
    """What stands between the thinking and the reply."""
    field: str | None = None
    """Where a message carries its thinking; `content` means as a part of that."""


_KNOWN_REASONING = (
    Reasoning("<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant"),
    Reasoning("<|channel>thought", "<channel|>", ""),
    Reasoning("<think>", "</think>"),
    Reasoning("<|START_THINKING|>", "<|END_THINKING|>", ""),
    Reasoning("[THINK]", "[/THINK]", ""),
)


@dataclass(frozen=True)
class Habits:
    dialect: Dialect
    reasoning: Reasoning | None
    answer_open: str
    """Markup between the generation prompt and a text answer."""
    turn_ends: tuple[str, ...]
    """Tags with which the model hands over, whether or not its file marks them so."""
    has_system_role: bool
    lists_tools: bool
    hidden_parameters: frozenset[str]
    """Names of parameters that its list of tools leaves out."""
    text_beside_calls: Literal["kept", "apart", "lost"]
    """`apart` where it takes a turn of its own."""
    takes_user_after_result: bool


def with_reasoning(message: Json, text: str, field: str) -> Json:
    if field != "content":
        return message | {field: text}
    parts = [{"type": "thinking", "thinking": text}, {"type": "text", "text": message["content"]}]
    return message | {"content": parts}


def probe(template: Template, end_texts: Collection[str] = (), wanted: Dialect | None = None) -> Habits:
    """`end_texts` are the tokens that end the model's turn. `wanted` overrides the dialect."""
    return _Probe(template, end_texts).habits(wanted)


def _tools(parameters: Json = SAMPLE_PARAMETERS) -> list[Json]:
    functions = (
        {"name": name, "description": "probe_purpose", "parameters": parameters} for name, _ in SAMPLES
    )
    return [{"type": "function", "function": function} for function in functions]


def _lap(samples: Collection[tuple[str, Json]], names_in_ids: bool = False, text: str = "") -> list[Json]:
    """A turn with calls, and their results."""
    calls, results = [], []
    for index, (name, arguments) in enumerate(samples):
        key = f"functions.{name}:{index}" if names_in_ids else nine_characters(index)
        calls.append({"id": key, "type": "function", "function": {"name": name, "arguments": arguments}})
        results.append({"role": "tool", "tool_call_id": key, "name": name, "content": f"probe_result{index}"})
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]


class _Probe:
    def __init__(self, template: Template, end_texts: Collection[str]) -> None:
        self._template, self._end_texts = template, (*_CALL_TURN_ENDS, *filter(None, end_texts))
        self._header, _, self._text_end = self._history(_ANSWER).partition("probe_answer")
        self._reasoning = self._find_reasoning()

    def _history(self, *messages: Json, variables: Json = None) -> str:
        return self._template.attempt([GREETING, *messages], _tools(), variables, prompts_reply=False)

    def habits(self, wanted: Dialect | None) -> Habits:
        template, dialect = self._template, self._dialect() or FALLBACK
        if wanted and wanted.name != dialect.name:
            dialect = replace(wanted, in_template=False)
        lap = _lap(SAMPLES[:1], dialect.names_in_ids)
        with_result = self._history(*lap)
        if dialect.in_template and "probe_result" not in with_result:
            dialect = replace(dialect, in_template=False)
        said, later = _lap(SAMPLES[:1], dialect.names_in_ids, "probe_aside"), [_ANSWER, GREETING]
        is_kept = "probe_aside" in self._history(*said, *later)
        is_apart = "probe_aside" in self._history(
            {"role": "assistant", "content": "probe_aside"}, *lap, *later
        )
        odd = {word: {"type": "string", "description": f"probe_{word}"} for word in _SCHEMA_WORDS}
        listing = template.attempt([GREETING], _tools(SAMPLE_PARAMETERS | {"properties": odd}))
        after_call = with_result.removeprefix(self._history(lap[0])) if dialect.in_template else ""
        ends = [*TAG.findall(self._text_end)[:1], *(end for end in _CALL_TURN_ENDS if end in template.source)]
        ends += TAG.findall(after_call)[:1] * (not self._text_end.strip())
        return Habits(
            dialect,
            self._reasoning,
            self._answer_open(),
            tuple(dict.fromkeys(end for end in ends if end not in dialect.opening)),
            "probe_rule" in template.attempt([{"role": "system", "content": "probe_rule"}, GREETING]),
            dialect.in_template and "probe_purpose" in template.attempt([GREETING], _tools()),
            frozenset(word for word in _SCHEMA_WORDS if f"probe_{word}" not in listing),
            "kept" if is_kept else "apart" if is_apart else "lost",
            "probe_again" in self._history(*lap, {"role": "user", "content": "probe_again"}),
        )

    def _dialect(self) -> Dialect | None:
        for names_in_ids in (False, True):
            plain, rich, several = (
                self._call_turn(s, names_in_ids) for s in (SAMPLES[:1], SAMPLES[3:], SAMPLES[:3])
            )
            has_all = all(name in several for name, _ in SAMPLES[:3])
            for sample in (several, None) if has_all else (None,):
                if plain and (dialect := infer(sample, plain, rich)):
                    return replace(dialect, names_in_ids=True) if names_in_ids else dialect
        return None

    def _call_turn(self, samples: Collection[tuple[str, Json]], names_in_ids: bool) -> str:
        """What the model itself would write of a turn with these calls."""
        text = self._history(_lap(samples, names_in_ids)[0])
        header = re.sub(r"<[^<>]*$", "", commonprefix([text, self._header]))  # not half of a tag
        turn = text.removeprefix(header)
        if (reasoning := self._reasoning) and reasoning.close in turn.partition("probe_")[0]:
            turn = turn.partition(reasoning.close)[2].removeprefix(reasoning.after)
        turn = turn.removesuffix(self._text_end)
        for end in self._end_texts:
            turn = turn.partition(end)[0]
        last = turn.rfind("key_")
        ends = (turn.find(tag, last) for tag in TAG.findall(self._text_end))
        return turn[: min((end for end in ends if end > 0), default=None)]

    def _find_reasoning(self) -> Reasoning | None:
        found = next((each for each in _KNOWN_REASONING if each.open in self._template.source), None)
        for field in _REASONING_FIELDS:
            for message in (_ANSWER, _lap(SAMPLES[:1])[0]):
                text = self._history(with_reasoning(message, "probe_thought", field), variables=_THINKING)
                before, thought, after = text.partition("probe_thought")
                if not thought or not before.rstrip().endswith((">", "]", "thought")):
                    continue
                opens, close = TAG.findall(before), TAG.match(after.lstrip())
                is_own = opens and close and (opens[-1] not in self._header or close[0] in self._header)
                if not found and is_own and close and close[0] not in self._text_end:
                    found = Reasoning(opens[-1], close[0], "")
                if found and after.lstrip().startswith(found.close):
                    gap = re.match(r"(\s*)probe_answer", after.partition(found.close)[2])
                    return replace(found, field=field, after=gap[1] if gap else self._gap(found))
        return found and replace(found, after=self._gap(found))

    def _gap(self, reasoning: Reasoning) -> str:
        _, close, gap = self._template.attempt([GREETING], None, _NOT_THINKING).rpartition(reasoning.close)
        return gap if close and not gap.strip() else reasoning.after

    def _answer_open(self) -> str:
        prompt = self._template.attempt([GREETING], _tools())
        markup = self._header.removeprefix(prompt) if prompt and self._header.startswith(prompt) else ""
        if self._reasoning and self._reasoning.close in markup:
            markup = markup.rpartition(self._reasoning.close)[2]
        return markup if TAG.match(markup) else ""
