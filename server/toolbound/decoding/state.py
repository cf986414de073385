"""All that changes while one reply is written. Only the loop in `generation.py` changes it."""

import random
from bisect import bisect_right
from dataclasses import replace
from os.path import commonprefix

import numpy as np

from toolbound.chat.events import Logprob
from toolbound.chat.plan import Plan
from toolbound.chat.request import ContextOverflow, Message, Request
from toolbound.decoding.ledger import Ledger, Source
from toolbound.decoding.thinking import Thoughts
from toolbound.engine.saved import common_length
from toolbound_grammars import Constraint, Violation
from toolbound_grammars.vocabulary import Mask


class ReplyState:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.vocabulary = plan, plan.vocabulary
        self.request, self.prompt = plan.request, plan.prompt.tokens
        """With the notes and the picked tools that were added on the way."""
        self.added_prompt_tokens = 0
        self.thoughts, self.ledger = Thoughts(plan), Ledger()
        self.constraint = Constraint(plan.reply, plan.vocabulary)
        self.pending: list[int] = []
        """Tokens that stand for the model's next choices: it has made them already, or they respell one."""
        self.imposed = 0
        """The offset of the last text that the model did not choose itself."""
        self._rewritten: set[int] = set()
        """The hashes of texts that were written in the model's stead, so that none is tried twice."""
        self.steered: dict[str, int] = {}
        """For each path of the call that is written under the mask, how hard it is pushed to end."""
        self.avoided: dict[bytes, Mask] = {}
        """After each text, the tokens that led to a failure."""
        self.has_repeated_call = False
        self.logprobs: dict[int, Logprob] = {}
        """By the token's index in the reply."""
        self._earlier_tokens = 0
        self._markup = plan.vocabulary.markup(f"{plan.reply.answer_open}{plan.reply.dialect!r}")
        self._random = random.Random(0)

    @property
    def context(self) -> list[int]:
        """What the model reads before the reply's own tokens."""
        return self.prompt + self.thoughts.tokens

    @property
    def notes(self) -> tuple[Message, ...]:
        return self.request.messages[len(self._plan.request.messages) :]

    @property
    def written(self) -> int:
        return len(self.thoughts.tokens) + self._earlier_tokens + len(self.constraint.tokens)

    @property
    def room(self) -> int:
        """How many tokens the reply itself can have before the context is full."""
        return self._plan.engine.context.size - len(self.prompt) - len(self.thoughts.tokens)

    def tokens_within(self, text: bytes) -> int:
        """How many of the reply's tokens the text begins with."""
        return bisect_right(self.constraint.ends, len(commonprefix([self.constraint.text, text]))) - 1

    def tokenize(self, text: bytes) -> list[int]:
        """Only the dialect's own tags become special tokens."""
        special, tokens = dict(self._markup.tokens), []
        for part in self._markup.split(text.decode(errors="surrogateescape")):
            tokens += (
                [special[part]]
                if part in special
                else self.vocabulary.spell(part.encode(errors="surrogateescape"))
            )
        return tokens

    def accept(self, token: int, source: Source) -> None:
        self.pending = self.pending[1:] if self.pending[:1] == [token] else []
        self.constraint.accept(token)
        self.ledger.add(token, source)

    def step_back(self, offset: int) -> None:
        self.constraint.rewind(offset)
        self.ledger.keep(len(self.constraint.tokens))
        self.pending, self.imposed = [], min(self.imposed, offset)

    def rewrite(self, text: bytes) -> None:
        """Makes `text` the reply so far. Raises Violation if that would take back what was sent."""
        constraint = self.constraint
        self._rewritten.add(hash(text))
        text = text.removesuffix(b" ")  # the next token may begin with the blank, as " -" does
        shared = len(commonprefix([constraint.text, text]))
        if constraint.text[shared : constraint.position.content_end].strip():
            raise Violation("grammar", "text that was already sent cannot be put right")
        self.step_back(shared)
        if len(text) > shared:
            self.pending, self.imposed = self.tokenize(text[len(constraint.text) :]), len(text)

    def was_tried(self, text: bytes) -> bool:
        return hash(text) in self._rewritten

    def retry_after(self, text: bytes) -> None:
        """Steps back for a new attempt, in which the same slips may need the same mending."""
        self._rewritten.clear()
        self.rewrite(text)

    def begin_afresh(self, start: int, refused: int) -> None:
        """Steps back to `start`, and avoids one of the choices that were made after it."""
        constraint, pieces = self.constraint, self.vocabulary.pieces
        text, tokens = constraint.text, [*constraint.tokens, refused]
        opener = text[start : start + 1]
        content = start + 1 if opener in (b'"', b"'", b"[", b"{") else start
        untried = []
        for index in range(bisect_right(constraint.ends, content) - 1, len(tokens)):
            before, token = text[: constraint.ends[index]], tokens[index]
            is_avoided = before in self.avoided and self.avoided[before][token]
            if not is_avoided and not self.ledger.was_forced(index):
                untried.append((before, token))
        if untried:
            # A scalar is chosen afresh from its start: a change at its end would turn 25 into 250.
            before, token = self._random.choice(untried) if opener in (b"[", b"{") else untried[0]
            piece = pieces[token]
            alike = self.vocabulary.where(
                lambda other: other and piece and (other.startswith(piece) or piece.startswith(other))
            )
            alike[token] = True
            self.avoided[before] = np.logical_or(alike, self.avoided.get(before, False))
        self.retry_after(text[:start])

    def prompt_for(self, request: Request, reply_tokens: int) -> list[int] | None:
        """None if the prompt and the reply do not fit the context together."""
        try:
            prompt = self._plan.prompter.prompt(request, self._plan.dialect).tokens
        except ContextOverflow:
            return None
        return prompt if len(prompt) + reply_tokens < self._plan.engine.context.size else None

    def change_request(self, request: Request) -> bool:
        """Changes the prompt under the reply, if there is room."""
        if (prompt := self.prompt_for(request, self.written)) is None:
            return False
        self.added_prompt_tokens += len(prompt) - common_length(self.prompt, prompt)
        self.request, self.prompt = request, prompt
        return True

    def tell(self, note: str, alone: bool = False) -> bool:
        """Ends the prompt with the note. If `alone`, earlier notes go."""
        messages = self._plan.request.messages if alone else self.request.messages
        return self.change_request(replace(self.request, messages=(*messages, Message("user", note))))

    def go_on_in_text(self) -> None:
        """Drops the calls from the reply and allows no others. Text that the client already has stays."""
        before, position = self.constraint, self.constraint.position
        sent = before.text[: position.content_end]
        if position.calls:
            self._earlier_tokens = self.tokens_within(before.text[: position.calls_end]) - self.tokens_within(
                sent
            )
        self.step_back(0)
        self.constraint = Constraint(replace(before.reply, callees=()), self.vocabulary)
        self.avoided.clear()
        self.steered.clear()
        self.logprobs.clear()
        said = sent.removeprefix(before.reply.answer_open.encode())
        opening = self.tokenize(sent.removesuffix(said))
        for token in opening + (self.vocabulary.spell(said + b"\n\n") if said else []):
            self.accept(token, "forced")
