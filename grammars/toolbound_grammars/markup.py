"""Lark for fixed text. llguidance tells a special token from its spelling, so each is looked up."""

import json
import re
from dataclasses import dataclass
from functools import cached_property

from toolbound_grammars.dialects import VARIABLES

ANYTHING = "/(?s:.)*/"


def literal(text: str) -> str:
    """A Lark string; nothing for no text."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


@dataclass(frozen=True)
class Markup:
    tokens: tuple[tuple[str, int], ...] = ()
    """The special tokens that the frame may hold, longest first."""

    @cached_property
    def _references(self) -> dict[str, str]:
        return {text: f"<[{token}]>" for text, token in self.tokens}

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, self._references)) or '(?!)'})")

    def split(self, text: str) -> list[str]:
        """Plain text and special tokens in turn, beginning and ending with text."""
        return self._special.split(text)

    def fixed(self, text: str) -> str:
        return " ".join(filter(None, (self._references.get(p) or literal(p) for p in self.split(text))))

    def frame(self, text: str) -> str:
        """Like `fixed`, for text that may hold a call's id or number."""
        parts = re.split(f"({'|'.join(VARIABLES)})", text)
        return " ".join(f"/{VARIABLES[part]}/" if part in VARIABLES else self.fixed(part) for part in parts)

    def up_to(self, name: str, content: str, close: str) -> list[str]:
        """Rules for `name`: what the terminal `content` matches, then `close` as tokens or spelled out.

        Models do spell tags out. And llguidance panics if a token is all that can follow a bounded lexeme.
        """
        lead = self.split(close)[0]
        if lead == close:
            return [f"{name}[lazy]: {content} {literal(close)}"]
        return [
            f"{name}: {name}_spelled | {name.upper()} {self.fixed(close.removeprefix(lead))}",
            f"{name}_spelled[lazy]: {content} {literal(close)}",
            f"{name.upper()}: {content} {literal(lead)}",
        ]
