"""Writes a reply token by token: forced ones without asking the model, the rest under the grammar."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from toolbound.chat.closing_tags import ClosingTags
from toolbound.chat.drafts import Lookahead
from toolbound.chat.events import Logprob
from toolbound.chat.ledger import Ledger, Source
from toolbound.chat.name_leaning import NameLeaning
from toolbound.chat.recovery import CONTAINER_BOUNDS, Recovery
from toolbound.engine.llama import Logits
from toolbound.engine.sampler import Sampler, log_probabilities
from toolbound_grammars import Constraint, Violation
from toolbound_grammars.bounds import takes_numbers
from toolbound_grammars.parser import Position
from toolbound_grammars.reader import Frame, Kind
from toolbound_grammars.strings import Text
from toolbound_grammars.syntax import held_back
from toolbound_grammars.vocabulary import Mask

_NUMBER_SO_FAR = re.compile(rb"-|-?\d+(?:\.\d*)?(?:(?<=\d)[eE][-+]?\d*)?")
_LONGEST_NUMBER = 40
_RETRIES_BEFORE_HEAT = 3


class Decoder:
    def __init__(
        self,
        constraint: Constraint,
        lookahead: Lookahead,
        sampler: Sampler,
        prompt: Callable[[], list[int]],
        recovery: Recovery,
        top_logprobs: int | None,
        turn_ends: list[int],
        ledger: Ledger,
        leaning: NameLeaning | None,
    ) -> None:
        """`turn_ends` are tokens with which the model ends its turn, though its file does not say so."""
        self._leaning = leaning
        self.constraint, self.recovery, self._vocabulary = constraint, recovery, constraint.vocabulary
        self._lookahead, self._sampler, self._prompt = lookahead, sampler, prompt
        self._top_logprobs, self._turn_ends = top_logprobs, turn_ends
        self._closing_tags = ClosingTags(constraint, self._goes_on)
        self.logprobs: dict[int, Logprob] = {}
        """By the token's index in the reply."""
        self._queued: deque[int] = deque()
        self._value_ends, self._ledger = b"", ledger
        self._was_asked, self._offered = False, 0
        self._respelled: set[bytes] = set()

    def resume(self, text: bytes) -> None:
        """Starts from text that the client already has."""
        for token in self._vocabulary.spell(text):
            self.constraint.accept(token)
            self._ledger.add(token, "forced")

    def offer(self, tokens: list[int]) -> None:
        """Takes tokens that the model has chosen already, for as long as they are allowed."""
        self._queued.extend(tokens)
        self._offered = len(tokens)

    def step(self) -> Position | None:
        """Writes a token or steps back. Returns the last position once the turn is over.

        Raises Violation when stepping back has been tried enough.
        """
        constraint = self.constraint
        self._was_asked = len(constraint.tokens) < self._offered
        try:
            token = None if constraint.is_complete else self._next_token()
            if constraint.is_complete or token in self._vocabulary.end_tokens:
                return constraint.parser.finish(constraint.position, constraint.text)
            if token is not None:
                self._record_logprobs(token)
                source = self._source(token)
                constraint.accept(token)
                self._ledger.add(token, source)
        except Violation as violation:
            self._queued.clear()
            is_handled = _is_bound(violation) and self._resolve(violation, constraint.text)
            if not is_handled and not self.recovery.from_violation(violation):
                raise
            if self.recovery.steps_back >= _RETRIES_BEFORE_HEAT:
                self._sampler.temperature = max(self._sampler.temperature, 0.7)
        self._ledger.keep(len(constraint.tokens))
        return None

    def _source(self, token: int) -> Source:
        if not self._was_asked:
            return "forced"
        at = len(self._prompt()) + len(self.constraint.tokens)
        return "drafted" if self._lookahead.was_drafted(token, at) else "sampled"

    def _logits(self, beyond: list[int] | None = None) -> Logits:
        tokens = self._prompt() + self.constraint.tokens + (beyond or [])
        return self._lookahead.logits(tokens, None if beyond else self.constraint)

    def _goes_on(self, wanted: int, most: int) -> Iterator[bytes]:
        """What the model would write after `wanted` if nothing held it back."""
        beyond, room = [wanted], self._lookahead.room(self._prompt() + self.constraint.tokens)
        while len(beyond) < min(most, room):
            beyond.append(int(self._logits(beyond).argmax()))
            if not (piece := self._vocabulary.pieces[beyond[-1]]):
                return
            yield piece

    def _next_token(self) -> int | None:
        """None after a step back."""
        constraint, recovery = self.constraint, self.recovery
        recovery.chose(None)
        if self._queued and constraint.allows(self._queued[0]):
            return self._queued.popleft()
        self._queued.clear()
        forced = constraint.forced()
        if forced and not constraint.is_near_bound and not self._closing_tags.is_in_doubt:
            return forced[0]
        logits = self._sampler.adjusted(self._logits(), constraint.tokens)
        frame, self._was_asked = constraint.position.frame, not forced
        if frame and frame.kind is Kind.BARE and constraint.text == self._value_ends:
            return self._pick_allowed(logits, self._vocabulary.ending_number)  # we wrote it whole
        if self._turn_ends:
            end = self._vocabulary.tokenizer.eos_token
            logits[end], logits[self._turn_ends] = logits[[end, *self._turn_ends]].max(), -np.inf
        if self._leaning:
            self._leaning.lean(constraint, logits)
        recovery.hurry(logits)
        avoided = recovery.avoided()
        if avoided is not None:
            logits[avoided] -= 1e4
        favourite = int(logits.argmax())
        token = favourite if forced else self._sampler.pick(logits)
        if not constraint.allows(token):
            is_refused = token == favourite or not constraint.allows(favourite)
            recovery.chose(favourite)
            if is_refused and self._hear_out(favourite):
                return None
            self._closing_tags.steered()
            token = forced[0] if forced else self._pick_allowed(logits, self._wanted_endings(favourite))
            cut = self._cut_by_pattern(favourite, token) if is_refused else None
            if cut and self._resolve(cut, constraint.text):
                return None
        recovery.chose(None if forced else token)
        return forced[0] if forced else token

    def _pick_allowed(self, logits: Logits, preferred: Mask | None) -> int:
        mask = self.constraint.mask()
        if not mask.any():
            raise self.constraint.dead_end()
        if preferred is not None and (mask & preferred).any():
            mask &= preferred
        return self._sampler.pick(np.where(mask, logits, -np.inf))

    def _wanted_endings(self, favourite: int) -> Mask | None:
        """A model that means to end a value must not be made to go on with it: 5 would become 50."""
        frame, vocabulary = self.constraint.position.frame, self._vocabulary
        if frame and frame.kind is Kind.BARE:
            return None if self._number_with(vocabulary.pieces[favourite]) else vocabulary.ending_number
        if not (frame and frame.kind is Kind.STRING):
            return None
        endings = vocabulary.beginning(frame.quote.endings)
        return endings if endings[favourite] or favourite in vocabulary.end_tokens else None

    def _hear_out(self, wanted: int) -> bool:
        """Finds out what the model meant by a token that the grammar refuses. True if that was acted on."""
        constraint, piece = self.constraint, self._vocabulary.pieces[wanted]
        frame = constraint.position.frame
        if frame is None:
            return False
        if self._closing_tags.keep(wanted):
            return True
        if number := self._number_with(piece):
            return self._hear_number(number, wanted)
        if frame.kind is Kind.STRING:
            tokens = self._respelled_in_string(frame, piece)
            if tokens and constraint.admitted(tokens) == len(tokens) and constraint.allows(tokens[0]):
                self._queued.extend(tokens)
                self._closing_tags.steered(not piece)
                return True
        violation = constraint.objection(piece or b" " * (frame.kind is Kind.BARE))
        return bool(violation and _is_bound(violation) and self._resolve(violation, constraint.text))

    def _respelled_in_string(self, frame: Frame, piece: bytes) -> list[int]:
        """For a raw line break, text that is a special token too, or the end of the turn in raw content."""
        quote, text = frame.quote, self.constraint.text
        if quote.escapes:
            is_plain = not text.endswith(b"\\") and quote.open.encode() not in piece and b"\\" not in piece
            return self._vocabulary.spell(quote.content(piece.decode("latin-1")).encode("latin-1") * is_plain)
        if piece:
            return self._vocabulary.spell(piece)
        endings = [ending[held_back(text[frame.mark :], [ending[:-1]]) :] for ending in quote.endings]
        owed = min(endings, key=len) if held_back(text[frame.mark :], quote.endings) else endings[0]
        closings = (
            self._vocabulary.tokenizer.tokenize_bytes(each, parse_special=True) for each in (owed, *endings)
        )
        return next((tokens for tokens in closings if self.constraint.admitted(tokens) == len(tokens)), [])

    def _number_with(self, piece: bytes) -> Frame | None:
        """The number that `piece` begins or goes on with, where a number may stand."""
        constraint = self.constraint
        text = constraint.text + piece
        try:
            frame = constraint.parser.read(constraint.position, text).frame
        except (Violation, ValueError):
            return None
        if not (piece and frame and frame.kind is Kind.BARE and _NUMBER_SO_FAR.fullmatch(text, frame.start)):
            return None
        lead = self._vocabulary.spell(text[len(constraint.text) : frame.start])
        return frame if takes_numbers(frame.candidates()) and constraint.admitted(lead) == len(lead) else None

    def _hear_number(self, frame: Frame, wanted: int) -> bool:
        """Lets the model finish the number outside the grammar. It may just be spelled 5.0 or 1e-7."""
        constraint = self.constraint
        text = constraint.text + self._vocabulary.pieces[wanted]
        for piece in self._goes_on(wanted, _LONGEST_NUMBER):
            if not _NUMBER_SO_FAR.fullmatch(text + piece, frame.start):
                break
            text += piece
        text = text.rstrip(b".eE+-") if text[frame.start :] != b"-" else text + b"1"
        if violation := constraint.objection(text[len(constraint.text) :] + b" "):
            return violation.starts[0] == frame.start and self._resolve(violation, text)
        if text in self._respelled:
            return False  # the grammar did not take the plain spelling either
        self._respelled.add(text)
        try:
            number = frame.syntax.spellings(json.loads(text[frame.start :]))[0].encode()
        except ValueError:
            return False
        constraint.rewind(min(frame.start, len(constraint.text)))
        self._write_value(text[: frame.start] + number)
        return True

    def _write_value(self, text: bytes) -> None:
        tokenizer = self._vocabulary.tokenizer
        self._queued.extend(tokenizer.tokenize_bytes(text[len(self.constraint.text) :], parse_special=True))
        self._value_ends = text

    def _cut_by_pattern(self, wanted: int, chosen: int) -> Violation | None:
        """A pattern or format that steers a value is welcome; one that ends it early is not."""
        position = self.constraint.position
        if not ((frame := position.frame) and frame.kind is Kind.STRING):
            return None
        endings = self._vocabulary.beginning(frame.quote.endings)
        if not self._vocabulary.pieces[wanted] or endings[wanted] or not endings[chosen]:
            return None
        shape = next((s for s in frame.candidates() if isinstance(s, Text) and s.is_patterned), None)
        if shape is None:
            return None
        keyword = "pattern" if shape.matching else "format"
        rule = " and ".join([pattern.source for pattern in shape.matching] or shape.formats)
        violation = frame.violation(keyword, f"it is too long for the {keyword} {rule}")
        violation.tool = position.tool
        return violation

    def _resolve(self, violation: Violation, text: bytes) -> bool:
        if not violation.starts or violation.starts[0] < self.constraint.position.content_end:
            return False
        replacement = self.recovery.from_bound(violation)
        if replacement:
            self._write_value(text[: violation.starts[0]] + replacement)
        return replacement is not None

    def _record_logprobs(self, token: int) -> None:
        if self._top_logprobs is None or self.constraint.position.callee:
            return
        values, pieces = log_probabilities(self._logits()), self._vocabulary.pieces
        best = np.argpartition(-values, self._top_logprobs)[: self._top_logprobs]
        alternatives = tuple(Logprob(pieces[t], float(values[t])) for t in best[np.argsort(-values[best])])
        index = len(self.constraint.tokens)
        self.logprobs[index] = Logprob(pieces[token], float(values[token]), alternatives)


def _is_bound(violation: Violation) -> bool:
    return violation.nearest is not None or violation.keyword in ("maxLength", *CONTAINER_BOUNDS)
