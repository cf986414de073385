"""From a request to tokens. Only markup, the template's or the dialect's, can yield control tokens."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from threading import Lock
from typing import Literal

from cachetools import LRUCache, cached

from toolbound.chat import history, tool_prompt
from toolbound.chat.probe import Habits
from toolbound.chat.request import ContextOverflow, Message, Request, RequestError
from toolbound.chat.template import RESERVED, Json, Template, TemplateRefusal
from toolbound.chat.transcripts import Transcripts
from toolbound.engine.llama import Model
from toolbound.engine.saved import common_length
from toolbound_grammars import Dialect, Vocabulary
from toolbound_grammars.syntax import to_json

_LEVELS = {"minimal": "low", "low": "low", "medium": "medium"}  # as templates know them; the rest are high
_TURNS = 4096  # characters
_PART = 2**16  # characters that are tokenized at a time, to find out early that a prompt is too long


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    stable: int
    """How many of the tokens are system text and tools, with nothing of the conversation."""
    thinking: Literal["open", "optional", "closed"]
    """Whether the reply starts inside a reasoning block, may open one, or has none."""


class Prompter:
    def __init__(
        self, model: Model, vocabulary: Vocabulary, template: Template, habits: Habits, context_size: int
    ) -> None:
        self._model, self._context_size, self._template, self.habits = model, context_size, template, habits
        self.transcripts = Transcripts(vocabulary, model.added_tokens)
        self._longest_piece = max(map(len, vocabulary.pieces))
        # In the client's text, a control token's spelling gets this seam after its first character. The
        # rendering is tokenized seam by seam, so the spelling survives and the token cannot form. It is made
        # of digits, which no filter of a template changes.
        self._seam = str(secrets.randbits(96))
        self._first_turn = str(secrets.randbits(96))
        self._prefix_tokens = lru_cache(8)(self._tokenize)
        self._remembered = cached(LRUCache(8 * context_size, len), lock=Lock())(model.tokenize)
        self._turn_end = next((end for end in habits.turn_ends if end in model.added_tokens), "")
        controls = {text for text in model.added_tokens if len(text) > 1 and text.strip()}
        rests: dict[str, list[str]] = {}
        for text in controls:
            rests.setdefault(re.escape(text[0]), []).append(re.escape(text[1:]))
        self._controls = re.compile("|".join(f"{a}(?={'|'.join(b)})" for a, b in rests.items()) or "(?!)")

    def prompt(self, request: Request, dialect: Dialect) -> Prompt:
        """Raises ContextOverflow unless there is room for at least one more token."""
        try:
            self._refuse_if_too_long("".join(message.text for message in request.messages))
            prefix, is_marked, rest = self._render(request, dialect).partition(self._first_turn)
            text = prefix + rest.replace(self._first_turn, "")
            reasoning, ending = self.habits.reasoning, text[-200:].rstrip()
            thinking: Literal["open", "optional", "closed"] = "closed"
            if reasoning and not ending.endswith(reasoning.close):
                thinking = "open" if ending.endswith(reasoning.open) else "optional"
            if request.prefill:
                text += reasoning.close + reasoning.after if reasoning and thinking == "open" else ""
                text, thinking = text + self.habits.answer_open + self._escape(request.prefill), "closed"
            tokens = self._tokenize(text)
            stable = common_length(self._prefix_tokens(prefix), tokens) if is_marked else 0
            known = self.transcripts.respelled(tokens, stable)
            return Prompt(known if len(known) < self._context_size else tokens, stable, thinking)
        except (RecursionError, UnicodeEncodeError):
            raise RequestError(
                "A call's arguments are nested too deeply or are not Unicode text.", "messages"
            ) from None

    def _tokenize(self, text: str) -> list[int]:
        first, *rest = parts = text.split(self._seam)
        self._refuse_if_too_long("".join(parts))
        tokens = [token for turns in self._in_turns(first) for token in self._remembered(turns)]
        for turns in (turns for part in rest for turns in self._in_turns(part)):
            tokens += self._model.tokenizer.tokenize_bytes(turns.encode(), parse_special=True)
        if self._model.bos is not None and tokens[:1] != [self._model.bos]:
            tokens.insert(0, self._model.bos)
        if len(tokens) >= self._context_size:
            raise ContextOverflow(len(tokens), self._context_size)
        return tokens

    def _in_turns(self, text: str) -> Iterator[str]:
        """llama.cpp takes quadratic time in the number of control tokens, so it gets a few turns at once."""
        start = 0
        while self._turn_end and (end := text.find(self._turn_end, start + _TURNS)) >= 0:
            yield text[start:end]
            start = end
        yield text[start:]

    def _refuse_if_too_long(self, text: str) -> None:
        """Counts only until it is plain that the text does not fit; the total is then an estimate."""
        counted, size = 0, len(text)
        for end in range(_PART, size, _PART) if size > 8 * self._context_size else ():
            counted += len(self._model.tokenize(text[end - _PART : end])) - 2  # for a word cut in two
            if counted >= self._context_size or size // self._longest_piece >= self._context_size:
                raise ContextOverflow(counted * size // end, self._context_size)

    def _escape(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._controls.sub(rf"\g<0>{self._seam}", value)
        if isinstance(value, dict):
            return {self._escape(key): self._escape(member) for key, member in value.items()}
        return [self._escape(item) for item in value] if isinstance(value, list) else value

    def _escaped(self, message: Message) -> Message:
        escape = self._escape
        calls = (
            replace(c, name=escape(c.name), arguments=to_json(escape(history.arguments_of(c))), is_raw=False)
            for c in message.calls
        )
        return replace(
            message, text=escape(message.text), reasoning=escape(message.reasoning), calls=tuple(calls)
        )

    def _render(self, request: Request, dialect: Dialect) -> str:
        variables = self._variables(request)
        for messages, definitions in self._ways(request, dialect):
            try:
                return self._template.render(messages, definitions, variables)
            except TemplateRefusal as error:
                refusal = error
        raise refusal

    def _ways(self, request: Request, dialect: Dialect) -> Iterator[tuple[list[Json], list[Json]]]:
        """The closest to the model's training first. Each leaves less to the template than the one before."""
        habits = self.habits
        messages = list(history.with_own_ids([*map(self._escaped, request.messages)], dialect))
        for at, first in islice(((i, m) for i, m in enumerate(messages) if m.role != "system"), 1):
            if first.role == "user" and (words := first.text.lstrip()):
                messages[at] = replace(first, text=first.text.removesuffix(words) + self._first_turn + words)
        if request.catalogue and request.tools:
            listing = self._escape(tool_prompt.catalogue(request.tools, self._context_size))
            messages.insert(0, Message("system", tool_prompt.system_text(listing, dialect)))
            messages += [Message("user", self._escape(tool_prompt.picked(request)))] * bool(request.shown)
        shown = () if request.catalogue else request.tools
        definitions = self._escape([tool_prompt.definition(tool) for tool in shown])
        is_hidden = any(
            habits.hidden_parameters & each.keys() for each in tool_prompt.parameters_of(definitions)
        )
        if dialect.in_template and habits.lists_tools and definitions and not is_hidden:
            yield history.native(messages, habits), definitions
            tool_prompt.describe_all(definitions)
            yield history.native(messages, habits), definitions
        if definitions:
            messages.insert(0, Message("system", tool_prompt.system_text(to_json(definitions), dialect)))
        if dialect.in_template:
            yield history.native(messages, habits), []
        allows_text = request.tool_choice.mode != "required" and request.answer is None
        yield history.as_text(messages, dialect, habits, allows_text), []

    def _variables(self, request: Request) -> Json:
        if reserved := [name for name in RESERVED if name in request.template_variables]:
            raise RequestError(f"chat_template_kwargs may not set {reserved[0]!r}.", "chat_template_kwargs")
        variables: Json = {}
        if (thinks := False if request.prefill else request.thinking.is_wanted) is not None:
            variables = {"enable_thinking": thinks, "thinking": thinks}
        if effort := request.thinking.effort:
            variables["reasoning_effort"] = _LEVELS.get(effort, "high") if thinks else "low"
        return variables | self._escape(dict(request.template_variables))
