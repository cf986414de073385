"""Gets logits for the next token, and for guessed ones after it in the same pass.

Every token is still chosen from its own logits, so a draft changes how many passes a reply takes and
never what it says.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import accumulate

from toolbound.chat.guesses import Guess, Guesser
from toolbound.engine.llama import Logits
from toolbound.engine.scheduler import SHORT, Engine, Sequence
from toolbound_grammars import Constraint

_BYTES_PER_TOKEN = 2.5  # only to weigh guesses before tokenizing the winner
_MEMORY = 200


class HitRates:
    """How often each kind of guess was right, across requests. A lost update between threads is harmless."""

    def __init__(self) -> None:
        self._rates: dict[Hashable, float] = {None: 1.0}
        self._trials: Counter[Hashable] = Counter()

    def __getitem__(self, kind: Hashable) -> float:
        return self._rates.get(kind, 0.6)

    def record(self, chain: list[Guess], written: bytes) -> None:
        for index, guess in enumerate(chain):
            # A guess without text stands for the start of the next one.
            expected = guess.text or b"".join(each.text for each in chain[index:])[:1]
            is_right = written.startswith(expected)
            if guess.kind is not None and written:
                self._trials[guess.kind] += 1
                weight = 1 / min(self._trials[guess.kind] + 2, _MEMORY)
                self._rates[guess.kind] = self[guess.kind] + weight * (is_right - self[guess.kind])
            if not is_right:
                return
            written = written[len(guess.text) :]


class Lookahead:
    def __init__(self, engine: Engine, sequence: Sequence, guesser: Guesser, rates: HitRates) -> None:
        self._engine, self._sequence, self._guesser, self._rates = engine, sequence, guesser, rates
        self._evaluated: list[int] = []
        self._rows: list[Logits] = []
        self.passes = 0
        self._guessed: dict[int, list[list[Guess]]] = {}

    def logits(self, tokens: list[int], constraint: Constraint | None = None) -> Logits:
        """The logits after `tokens`. `constraint`, if it stands at their end, is what drafts come from."""
        beyond = len(self._evaluated) - len(tokens)
        if not (0 <= beyond < len(self._rows) and self._evaluated[: len(tokens)] == tokens):
            draft = self._draft(constraint)[: min(SHORT - 1, self.room(tokens))] if constraint else []
            self._evaluated, beyond = tokens + draft, len(draft)
            self._rows = self._sequence.logits(self._evaluated, 1 + len(draft))
            self.passes += 1
        return self._rows[-1 - beyond]

    def was_drafted(self, token: int, at: int) -> bool:
        return self._evaluated[at : at + 1] == [token]

    def room(self, tokens: list[int]) -> int:
        return self._engine.context.size - len(tokens)

    def learn(self, text: bytes) -> None:
        """Scores every guess against the finished reply, also those that did not seem worth sending."""
        for offset, chains in self._guessed.items():
            for chain in chains:
                self._rates.record(chain, text[offset : offset + 1000])
        self._guessed.clear()

    def _draft(self, constraint: Constraint) -> list[int]:
        overhead = self._engine.pass_overhead
        if not overhead:
            return []
        chains = self._guessed[len(constraint.text)] = self._guesser.chains(constraint)
        gain, size, text = max((self._best_part(chain, overhead) for chain in chains), default=(0, 0, b""))
        if gain <= 0:
            return constraint.forced()
        vocabulary = constraint.vocabulary
        tokens = vocabulary.tokenizer.tokenize_bytes(text, parse_special=True)
        ends = accumulate(len(vocabulary.pieces[token]) for token in tokens)
        tokens = [token for token, end in zip(tokens, ends, strict=True) if end <= size]
        return tokens[: constraint.admitted(tokens)]

    def _best_part(self, chain: list[Guess], overhead: float) -> tuple[float, int, bytes]:
        """The start of the chain that is expected to save most: the saving in tokens, and its length."""
        best, gain, size, chance = (0.0, 0), 0.0, 0, 1.0
        for guess in chain:
            chance *= self._rates[guess.kind]
            size += len(guess.text)
            gain += chance * guess.choices * overhead - (1 - chance) * len(guess.text) / _BYTES_PER_TOKEN
            # Text that follows for certain goes along: without it the next pass would come at once.
            if gain > best[0] or (guess.kind is None and best[1] == size - len(guess.text) > 0):
                best = (max(gain, best[0]), size)
        return *best, b"".join(guess.text for guess in chain)
