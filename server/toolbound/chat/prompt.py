"""From a conversation to tokens. Only the template's own markup can yield control tokens."""

import re
import secrets
from collections.abc import Sequence

from toolbound.chat import history
from toolbound.chat.history import Json
from toolbound.chat.request import ContextOverflow, Message, RequestError, Tool
from toolbound.chat.template import Template
from toolbound.engine.llama import Model
from toolbound_grammars import Vocabulary


class Prompter:
    def __init__(self, model: Model, vocabulary: Vocabulary, template: Template, context_size: int) -> None:
        self._model, self._context_size, self.template = model, context_size, template
        self._longest_piece = max(map(len, vocabulary.pieces))
        # In the client's text, a control token's spelling gets this seam after its first character. The
        # rendering is tokenized seam by seam, so the spelling survives and the token cannot form.
        self._seam = secrets.token_hex(12)
        controls = {text for text in model.added_tokens if len(text) > 1 and text.strip()}
        rests: dict[str, list[str]] = {}
        for text in controls:
            rests.setdefault(re.escape(text[0]), []).append(re.escape(text[1:]))
        self._controls = re.compile("|".join(f"{a}(?={'|'.join(b)})" for a, b in rests.items()) or "(?!)")

    def _escape(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._controls.sub(rf"\g<0>{self._seam}", value)
        if isinstance(value, dict):
            return {self._escape(key): self._escape(member) for key, member in value.items()}
        return [self._escape(item) for item in value] if isinstance(value, list) else value

    def tokens(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        """Raises ContextOverflow unless there is room for at least one more token."""
        try:
            first, *rest = history.render(self.template, messages, tools, self._escape).split(self._seam)
            if (fewest := sum(map(len, [first, *rest])) // self._longest_piece) >= self._context_size:
                raise ContextOverflow(fewest, self._context_size)
            tokens = self._model.tokenize(first)
            for part in rest:
                tokens += self._model.tokenizer.tokenize_bytes(part.encode(), parse_special=True)
        except (RecursionError, UnicodeEncodeError):
            raise RequestError(
                "A call's arguments are nested too deeply or are not Unicode text.", "messages"
            ) from None
        if self._model.bos is not None and tokens[:1] != [self._model.bos]:
            tokens.insert(0, self._model.bos)
        if len(tokens) >= self._context_size:
            raise ContextOverflow(len(tokens), self._context_size)
        return tokens
