"""A loaded model that answers requests."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from outlines.types import CFG, Choice, JsonSchema, Regex

from toolbound.chat.drafts import HitRates
from toolbound.chat.plan import Plan
from toolbound.chat.probe import Habits
from toolbound.chat.prompt import Prompt, Prompter
from toolbound.chat.request import (
    MOST_MESSAGES,
    MOST_TOOLS,
    ContextOverflow,
    Effort,
    Message,
    Request,
    RequestError,
    Thinking,
    check_count,
)
from toolbound.chat.template import Template
from toolbound.chat.tool_prompt import definition
from toolbound.engine.llama import Model
from toolbound.engine.sampler import Sampling
from toolbound.engine.scheduler import Engine
from toolbound_grammars import (
    FALLBACK,
    Callee,
    Dialect,
    ReplyFormat,
    SchemaError,
    Vocabulary,
    compile_format,
    deadline,
)
from toolbound_grammars.formats import COMPILE_SECONDS
from toolbound_grammars.syntax import to_json

_LEAST_ROOM = 256
LARGEST_SCHEMA = 1_000_000


@dataclass(frozen=True)
class Defaults:
    """For what a request leaves open."""

    sampling: Mapping[str, Any] = field(default_factory=dict)
    effort: Effort | None = None
    catalogue: bool | None = None


class Service:
    def __init__(
        self,
        name: str,
        model: Model,
        engine: Engine,
        template: Template,
        habits: Habits,
        defaults: Defaults,
    ) -> None:
        self.name, self.engine, self.dialect = name, engine, habits.dialect
        self.vocabulary = Vocabulary(model.tokenizer)
        self.prompter = Prompter(model, self.vocabulary, template, habits, engine.context.size)
        ends = (self.vocabulary.special.get(tag.encode()) for tag in habits.turn_ends)
        self._turn_ends = [token for token in ends if token is not None]
        self._sampling, self._hit_rates = Sampling(**defaults.sampling), HitRates()
        self._defaults, self.tokenize = defaults, model.tokenize

    def plan(self, request: Request) -> Plan:
        """Does all that can fail for a bad request, so that the error comes before any header."""
        _check_size(request)
        sampling = replace(self._sampling, **request.sampling)
        if unknown := [token for token in sampling.logit_bias if not 0 <= token < self.vocabulary.size]:
            raise RequestError(
                f"Token {unknown[0]} is not among the model's {self.vocabulary.size}.", "logit_bias"
            )
        request = _with_prefill(request)
        if request.thinking == Thinking():
            request = replace(request, thinking=Thinking(self._defaults.effort))
        # Such calls cannot be told from a JSON answer.
        is_ambiguous = request.answer is not None and self.dialect.opening.startswith(("{", "[{"))
        dialect = FALLBACK if is_ambiguous else self.dialect
        try:
            with deadline.limit(COMPILE_SECONDS):  # for all the tools together
                reply = self._reply_format(request, dialect)
            reply.matcher(self.vocabulary)
        except SchemaError as error:
            is_answer = error.tool is None and request.answer is not None
            subject = "Unusable response format" if is_answer else "Unusable tool definition"
            raise RequestError(f"{subject}: {error}", "response_format" if is_answer else "tools") from None
        conversation = request.messages
        request = replace(
            request, messages=_with_answer_format(request), tools=request.tools if reply.callees else ()
        )
        request, prompt = self._prompted(request, dialect)
        return Plan(
            request,
            conversation,
            reply,
            dialect,
            prompt,
            sampling,
            self.engine,
            self.vocabulary,
            self.prompter,
            self._hit_rates,
            self._turn_ends,
        )

    def _prompted(self, request: Request, dialect: Dialect) -> tuple[Request, Prompt]:
        """With the catalogue if that was asked for, or if the definitions leave too little room."""
        wanted, size = request.catalogue, self.engine.context.size
        wanted = self._defaults.catalogue if wanted is None else wanted
        plain = replace(request, catalogue=False)
        if not (wanted and request.tools):
            try:
                prompt = self.prompter.prompt(plain, dialect)
                if (
                    wanted is False
                    or len(prompt.tokens) < size - _LEAST_ROOM
                    or not self._has_bulky_tools(plain)
                ):
                    return plain, prompt
            except ContextOverflow:
                if wanted is False or not self._has_bulky_tools(plain):
                    raise
        request = replace(request, catalogue=True)
        return request, self.prompter.prompt(request, dialect)

    def _has_bulky_tools(self, request: Request) -> bool:
        """Otherwise the client is told of the overflow, and can shorten its history."""
        costs = accumulate(len(self.tokenize(to_json(definition(tool)))) for tool in request.tools)
        return len(request.tools) > 1 and any(cost > self.engine.context.size // 2 for cost in costs)

    def _reply_format(self, request: Request, dialect: Dialect) -> ReplyFormat:
        choice, names = request.tool_choice, Counter(tool.name for tool in request.tools)
        if twins := [name for name, count in names.items() if count > 1]:
            raise RequestError(f"Two tools are named {twins[0]!r}; names must be unique.", "tools")
        if unknown := [name for name in choice.names or () if name not in names]:
            valid = ", ".join(names) or "none"
            raise RequestError(
                f"tool_choice names {unknown[0]!r}, which is not a tool. Tools: {valid}.", "tool_choice"
            )
        allowed = set(names if choice.names is None else choice.names) if choice.mode != "none" else set()
        if choice.mode == "required" and not allowed:
            raise RequestError("tool_choice requires a call, but there is no tool to call.", "tool_choice")
        has_met_tools = bool(request.tools) or any(message.calls for message in request.messages)
        return ReplyFormat(
            dialect if has_met_tools else None,
            tuple(Callee.of(tool.name, tool.input) for tool in request.tools if tool.name in allowed),
            must_call=choice.mode == "required",
            parallel=choice.parallel,
            answer=None if request.answer is None else compile_format(request.answer),
            answer_open="" if request.prefill else self.prompter.habits.answer_open,
        )


def _check_size(request: Request) -> None:
    check_count("messages", len(request.messages), MOST_MESSAGES)
    check_count("tools", len(request.tools), MOST_TOOLS)
    terms = {f"The tool {tool.name!r:.80}": tool.input for tool in request.tools} | {
        "The format": request.answer
    }
    for subject, term in terms.items():
        source = next(
            (getattr(term, part) for part in ("schema", "definition", "pattern") if hasattr(term, part)), ""
        )
        if len(source) > LARGEST_SCHEMA:
            raise RequestError(f"{subject} has a schema of more than {LARGEST_SCHEMA} characters.")


def _with_prefill(request: Request) -> Request:
    """Beside a format the last message stays history, because the answer must be whole by itself."""
    *earlier, last = request.messages
    if last.role != "assistant" or last.calls or not earlier or request.answer is not None:
        return request
    return replace(request, messages=tuple(earlier), prefill=last.text)


def _with_answer_format(request: Request) -> tuple[Message, ...]:
    """A grammar makes an answer valid; only a model that has seen the format makes it right."""
    match request.answer:
        case JsonSchema(schema=schema):
            rule = f"Write your answer as JSON that follows this schema: {schema}"
        case Choice(items=items):
            rule = f"Answer with exactly one of these, and nothing else: {', '.join(items)}"
        case Regex(pattern=pattern):
            rule = f"Your whole answer must match this regular expression: {pattern}"
        case CFG(definition=definition):
            rule = f"Your whole answer must follow this grammar:\n{definition}"
        case _:
            return request.messages
    rule += f"\n{request.answer_description}"
    at = next((i for i, m in enumerate(request.messages) if m.role != "system"), len(request.messages))
    return (*request.messages[:at], Message("system", rule.strip()), *request.messages[at:])
