"""What to do when the model breaks a rule: tell it, step back, and rule out what failed."""

import random
from collections import Counter
from collections.abc import Callable

import numpy as np

from toolbound.chat.events import Adjustment
from toolbound.engine.llama import Logits
from toolbound_grammars import Constraint, Violation
from toolbound_grammars.reader import Kind
from toolbound_grammars.vocabulary import Mask

CONTAINER_BOUNDS = ("maxItems", "maxProperties", "contains")
MOST_STEPS_BACK = 48
_TRIES_PER_VALUE = 6
_TRIES_WITHIN_BOUND = 4
_MOST_NOTES = 3  # each one has the reply so far evaluated again
_CLOSING_BIAS = 4.0


class GiveUpCalls(Exception):
    """The model keeps to a value that the tool does not take, and is free to answer in text instead."""


class Recovery:
    def __init__(
        self, constraint: Constraint, tell: Callable[[str], bool], adjustments: dict[Adjustment, None]
    ) -> None:
        """`tell` puts a note into the prompt, and says whether there was room for it."""
        self._constraint, self._tell, self._adjustments = constraint, tell, adjustments
        self.steps_back = 0
        self._notes = 0
        self._conflicts: Counter[tuple[int, str]] = Counter()
        self._failures: Counter[bytes] = Counter()
        self._choices: dict[int, int] = {}
        self._avoided: dict[bytes, Mask] = {}
        self._hurry: tuple[int, float] = (-1, 0.0)
        self._random = random.Random(0)

    def chose(self, token: int | None) -> None:
        """Records whether the next token was the model's own choice, which a retry can avoid."""
        index = len(self._constraint.tokens)
        self._choices.pop(index, None)
        if token is not None:
            self._choices[index] = token

    def avoided(self) -> Mask | None:
        """Tokens that led to a failure from here. They stay a last resort, so no valid value is lost."""
        return self._avoided.get(self._constraint.text) if self._avoided else None

    def hurry(self, logits: Logits) -> None:
        """Leans a string that keeps running over towards its end. Models close strings between words."""
        constraint, (start, bias) = self._constraint, self._hurry
        frame = constraint.position.frame
        if frame and frame.kind is Kind.STRING and frame.start == start and len(constraint.text) > frame.mark:
            logits[constraint.vocabulary.beginning(frame.quote.endings)] += bias

    def from_bound(self, violation: Violation) -> bytes | None:
        """The model wants a value beyond a bound, which the grammar alone would cut or bend to fit.

        Steps back and returns the text to write there, if any; or returns None to let the grammar decide,
        once the value is no longer the one that the model first meant.
        """
        constraint, start = self._constraint, violation.starts[0]
        position = constraint.position
        key = (len(position.calls), violation.path)
        self._conflicts[key] += 1
        tries = self._conflicts[key]
        self._note_adjustment(violation)
        may_answer = violation.tool is not None and not constraint.reply.must_call and not position.calls
        if tries == 1 and self._notes < _MOST_NOTES and self._tell(_note(violation, may_answer)):
            self._notes += 1
            constraint.rewind(position.calls_end if may_answer else start)
            return b""
        if may_answer:
            raise GiveUpCalls
        if violation.nearest and tries <= _TRIES_WITHIN_BOUND:
            constraint.rewind(min(start, len(constraint.text)))
            return violation.nearest
        if violation.keyword in CONTAINER_BOUNDS or tries > _TRIES_WITHIN_BOUND:
            return None
        self._hurry = (start, _CLOSING_BIAS * (tries - 1))
        self._rule_out(start)
        return b""

    def from_violation(self, violation: Violation) -> bool:
        """Steps back to the innermost value that still has tries. False once the budget is spent."""
        constraint = self._constraint
        position = constraint.position
        sent = max(position.content_end, position.calls_end)
        self.steps_back += 1
        open_starts = (
            s
            for s in violation.starts
            if s >= sent and self._failures[constraint.text[:s]] < _TRIES_PER_VALUE
        )
        start = next(open_starts, None)
        if start is None or self.steps_back > MOST_STEPS_BACK:
            return False
        self._failures[constraint.text[:start]] += 1
        if violation.keyword != "tool_choice":
            self._note_adjustment(violation)
        self._rule_out(start)
        return True

    def _note_adjustment(self, violation: Violation) -> None:
        self._adjustments[Adjustment(violation.tool, violation.path, violation.keyword)] = None

    def _rule_out(self, start: int) -> None:
        """Avoids one choice that was made in the value, and steps back to where the value starts."""
        constraint = self._constraint
        text, ends, vocabulary = constraint.text, constraint.ends, constraint.vocabulary
        opener = text[start : start + 1]
        content = start + (opener in (b'"', b"'", b"[", b"{"))
        choices = [
            (text[: ends[index]], token)
            for index, token in sorted(self._choices.items())
            if index < len(ends) and ends[index] + max(1, len(vocabulary.pieces[token])) > content
        ]
        untried = [
            (before, t)
            for before, t in choices
            if before not in self._avoided or not self._avoided[before][t]
        ]
        if untried:
            # A scalar is chosen afresh from its start: a change at its end would turn 25 into 250.
            before, token = self._random.choice(untried) if opener in (b"[", b"{") else untried[0]
            piece = vocabulary.pieces[token]
            alike = vocabulary.where(
                lambda other: other and piece and (other.startswith(piece) or piece.startswith(other))
            )
            alike[token] = True
            self._avoided[before] = np.logical_or(alike, self._avoided.get(before, False))
        constraint.rewind(min(start, len(text)))


def _note(violation: Violation, may_answer: bool) -> str:
    subject = f"Your call to {violation.tool}" if violation.tool else "Your answer"
    advice = "Use a value that fits" + ", or tell me that it cannot be done" * may_answer
    culprit = violation.path[1:] or "its value"
    return f"{subject} was rejected because of {culprit}: {violation.message}. {advice}."
