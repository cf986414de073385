"""Finds the reply's next move. The model speaks first, and the grammar's mask is the last resort."""

from dataclasses import dataclass

import numpy as np

from toolbound.chat.drafts import Lookahead
from toolbound.chat.name_leaning import NameLeaning
from toolbound.chat.plan import Plan
from toolbound.decoding import closing_tags
from toolbound.decoding.closing_tags import TagIsContent
from toolbound.decoding.ledger import Source
from toolbound.decoding.listening import Listener
from toolbound.decoding.state import ReplyState
from toolbound.engine.llama import Logits
from toolbound.engine.sampler import Sampler
from toolbound_grammars import Constraint
from toolbound_grammars.conflicts import Conflict, Mended
from toolbound_grammars.constraint import Refusal
from toolbound_grammars.diagnosis import Finding, diagnose
from toolbound_grammars.loose import Heard, LooseReader, Unfinished
from toolbound_grammars.parser import Phase
from toolbound_grammars.reader import Kind
from toolbound_grammars.vocabulary import Mask

_AVOIDANCE = 1e4  # in logits; an avoided token stays a last resort, so no valid value is lost
_CLOSING_BIAS = 3.0  # in logits, for each time after the second that a string is begun afresh
# In logits. A prompt that demands calls makes one likely whatever a note says, so a repeat must beat that.
_HABIT_OF_CALLING = 5.0
_SOONEST_AMONG = 200


@dataclass(frozen=True)
class Token:
    token: int
    source: Source
    is_imposed: bool = False
    """Whether the model wanted another."""


@dataclass(frozen=True)
class Spelled:
    """The next tokens, with a special one spelled out because it stands in a string."""

    tokens: list[int]


@dataclass(frozen=True)
class Refused:
    conflict: Conflict
    token: int
    heard: list[int]
    """The reply's tokens as the model would have them."""


@dataclass(frozen=True)
class StrayMarkup:
    """Call markup in a reply that may only be text."""

    start: int
    token: int


Move = Token | Spelled | Mended | TagIsContent | Refused | StrayMarkup


class Chooser:
    """Reads the state and asks the model, but changes nothing of the reply."""

    def __init__(self, plan: Plan, state: ReplyState, model: Lookahead, sampler: Sampler) -> None:
        self._state, self._model, self._sampler, self._vocabulary = state, model, sampler, plan.vocabulary
        self._turn_ends = plan.turn_ends
        self._leaning = NameLeaning(plan.request) if plan.request.catalogue else None

    def thought(self) -> int:
        logits = self._model.logits(self._state.context)
        return self._sampler.pick(self._sampler.adjusted(logits, self._state.thoughts.tokens))

    def move(self) -> Move:
        """Raises Violation if nothing at all can be written."""
        state, constraint = self._state, self._state.constraint
        frame_token = constraint.frame_token()
        if state.pending:
            own = Token(state.pending[0], "forced" if state.pending[0] == frame_token else "sampled")
        elif frame_token is not None and not closing_tags.is_in_doubt(constraint, state.imposed):
            own = Token(frame_token, "forced")
        else:
            own = self._token(self._own_choice())
        if move := self._judged(own):
            return move
        # The token said nothing. The next best may be a sign, a digit or a bracket that does.
        if constraint.is_between_values:
            mask = constraint.mask() | self._vocabulary.numbers_and_closers
            if move := self._judged(self._pick(mask)):
                return move
        if move := self._judged(self._pick(self._mask())):
            return move
        raise constraint.dead_end()

    def _token(self, token: int, is_imposed: bool = False) -> Token:
        state = self._state
        if state.constraint.forced()[:1] == [token]:
            return Token(token, "forced", is_imposed)
        at = len(state.prompt) + len(state.thoughts.tokens) + len(state.constraint.tokens)
        return Token(token, "drafted" if self._model.was_drafted(token, at) else "sampled", is_imposed)

    def _logits_after(self, tokens: list[int], constraint: Constraint | None = None) -> Logits:
        """With the client's penalties and bias, and with one token for all the ways to end the turn."""
        logits = self._sampler.adjusted(self._model.logits(self._state.context + tokens, constraint), tokens)
        if self._turn_ends:
            end = self._vocabulary.tokenizer.eos_token
            logits[end], logits[self._turn_ends] = logits[[end, *self._turn_ends]].max(), -np.inf
        return logits

    def _logits(self) -> Logits:
        """For the next token, leaning away from what has failed."""
        state, constraint = self._state, self._state.constraint
        logits = self._logits_after(constraint.tokens, constraint)
        if state.avoided and (avoided := state.avoided.get(constraint.text)) is not None:
            logits[avoided] -= _AVOIDANCE
        if (repeating := constraint.pinned_tokens()) is not None:
            logits[~repeating] -= 2 * _AVOIDANCE
        dialect, is_outside_calls = (
            constraint.reply.dialect,
            constraint.position.phase in (Phase.START, Phase.TEXT),
        )
        if state.has_repeated_call and is_outside_calls and dialect and dialect.marker:
            logits[self._vocabulary.beginning((dialect.marker.encode(),))] -= _HABIT_OF_CALLING
        frame = constraint.position.frame
        if state.steered and frame and (endings := constraint.string_endings) is not None:
            restarts = state.steered.get(frame.path, 0)
            if restarts > 2 and len(constraint.text) > frame.mark:
                logits[endings] += _CLOSING_BIAS * (restarts - 2)  # models close strings between words
        return logits

    def _own_choice(self) -> int:
        """Where the grammar is in the way, the model means its likeliest token, not a lucky sample."""
        logits, constraint = self._logits(), self._state.constraint
        favourite = int(logits.argmax())
        if self._leaning and constraint.allows(favourite):
            self._leaning.lean(constraint, logits)
        sample = self._sampler.pick(logits)
        if sample != favourite and constraint.allows(sample) and constraint.allows(favourite):
            return sample
        return favourite

    def _mask(self) -> Mask:
        """The allowed tokens. A number that the model does not go on with ends, or 5 would become 50."""
        constraint = self._state.constraint
        mask, frame = constraint.mask(), constraint.position.frame
        if frame and frame.kind is Kind.BARE and (ending := mask & self._vocabulary.ending_number).any():
            return ending
        return mask

    def _pick(self, mask: Mask) -> Token:
        if not mask.any():
            raise self._state.constraint.dead_end()
        return self._token(self._sampler.pick(np.where(mask, self._logits(), -np.inf)), is_imposed=True)

    def _judged(self, choice: Token) -> Move | None:
        """None if the token is refused and says nothing."""
        state, constraint, token = self._state, self._state.constraint, choice.token
        if (refusal := constraint.refusal(token)) is None:
            return choice
        if refusal.violation and refusal.violation.keyword == "tool_choice":
            return StrayMarkup(refusal.violation.starts[0], token)
        listener, piece = Listener(token, state, self._logits_after), self._vocabulary.pieces[token]
        if tag := closing_tags.as_content(constraint, state.imposed, token, listener):
            return tag
        if constraint.string_endings is not None and piece and self._vocabulary.special.get(piece) == token:
            return Spelled(self._vocabulary.spell(piece) + state.pending[1:])
        finding = self._diagnose(refusal, listener.text, Heard.ENOUGH) if state.steered else None
        if not self._is_steered(finding):
            finding = self._listen(refusal, listener)
        if isinstance(finding, Conflict):
            if self._is_steered(finding) and refusal.violation is None and not choice.is_imposed:
                return self._steer(token, finding) or Refused(finding, token, listener.tokens)
            return Refused(finding, token, listener.tokens)
        return finding if isinstance(finding, Mended) else None

    def _diagnose(self, refusal: Refusal, text: bytes, heard: Heard) -> Finding:
        return diagnose(self._state.constraint, refusal, LooseReader(text, heard), self._state.was_tried)

    def _is_steered(self, finding: Finding | None) -> bool:
        return isinstance(finding, Conflict) and finding.path in self._state.steered

    def _listen(self, refusal: Refusal, listener: Listener) -> Finding:
        while True:
            try:
                return self._diagnose(refusal, listener.text, listener.heard)
            except Unfinished:
                listener.hear_more()

    def _steer(self, wanted: int, conflict: Conflict) -> Move | None:
        """The best allowed token in a value that is chosen under the mask. None if it would chop the text."""
        constraint = self._state.constraint
        mask, endings = self._mask(), constraint.string_endings
        if endings is not None:
            if endings[wanted] or wanted in self._vocabulary.end_tokens:
                mask = self._towards_ending(mask, endings)
            elif _runs_over(conflict, self._vocabulary.pieces[wanted], must_end=not (mask & ~endings).any()):
                return None
        return self._judged(self._pick(mask))

    def _towards_ending(self, mask: Mask, endings: Mask) -> Mask:
        """A model that wants to end a string would otherwise ramble on until it happens to be valid."""
        if (mask & endings).any():
            return mask & endings
        constraint = self._state.constraint
        assert constraint.position.frame
        closer = self._state.tokenize(constraint.position.frame.quote.endings[0])
        best = np.argpartition(np.where(mask, -self._logits(), np.inf), _SOONEST_AMONG)[:_SOONEST_AMONG]
        finishing = np.zeros_like(mask)
        for token in [*best.tolist(), *self._vocabulary.of_byte.values()]:
            finishing[token] = mask[token] and constraint.admitted([token, *closer]) > 1
        return finishing if finishing.any() else mask


def _runs_over(conflict: Conflict, refused: bytes, must_end: bool) -> bool:
    """Whether text is refused for its length, so that any allowed token would chop a word or a sentence."""
    keyword, text = conflict.violation.keyword, conflict.wanted
    is_sentence = isinstance(text, str) and len(text.split()) > 2
    is_plain_word = refused.strip().isalpha() and refused.islower()
    return keyword == "maxLength" or (keyword == "pattern" and is_sentence and (must_end or is_plain_word))
