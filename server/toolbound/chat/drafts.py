"""Gets logits for the next token, and for guessed ones after it in the same pass.

Every token is still chosen from its own logits, so a draft changes how many passes a reply takes and
never what it says.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable
from itertools import accumulate
from operator import mul

import numpy as np

from toolbound.chat.guesses import Guess, Guesser
from toolbound.engine.llama import Logits
from toolbound.engine.saved import common_length
from toolbound.engine.scheduler import SHORT, Costs, Engine, Sequence
from toolbound_grammars import Constraint

_MEMORY = 200


class HitRates:
    """How often each kind of guess was right, across requests. A lost update between threads is harmless."""

    def __init__(self) -> None:
        self._rates: dict[Hashable, float] = {None: 1.0}
        self._trials: Counter[Hashable] = Counter()

    def __getitem__(self, guess: Guess) -> float:
        return self._rates.get(guess.kind, guess.prior)

    def record(self, chain: list[Guess], written: bytes) -> None:
        for index, guess in enumerate(chain):
            # A guess without text stands for the start of the next one.
            expected = guess.text or b"".join(each.text for each in chain[index:])[:1]
            is_right = written.startswith(expected)
            if guess.kind is not None and written:
                self._trials[guess.kind] += 1
                weight = 1 / min(self._trials[guess.kind] + 4, _MEMORY)
                self._rates[guess.kind] = self[guess] + weight * (is_right - self[guess])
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
            draft = self._draft(constraint, tokens) if constraint else []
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

    def _draft(self, constraint: Constraint, tokens: list[int]) -> list[int]:
        if not self._engine.pass_overhead:
            return []
        chains = self._guessed[len(constraint.text)] = self._guesser.chains(constraint)
        most = min(SHORT - 1, self.room(tokens))
        if not chains:
            return constraint.forced()[:most]
        held = (
            common_length(self._evaluated, tokens) if self._evaluated else self._engine.likely_cached(tokens)
        )
        costs = self._engine.added_costs(max(1, len(tokens) - held))[: most + 1]
        gain, draft = max(self._best_part(chain, constraint, costs) for chain in chains)
        return draft if gain > 0 else constraint.forced()[:most]

    def _best_part(self, chain: list[Guess], constraint: Constraint, costs: Costs) -> tuple[float, list[int]]:
        """The start of a chain that is expected to save most, and that saving.

        A right token saves its place in a later pass, and if a choice follows it, that pass as well.
        """
        vocabulary, overhead = constraint.vocabulary, self._engine.pass_overhead
        text = b"".join(guess.text for guess in chain)
        tokens = vocabulary.tokenizer.tokenize_bytes(text, parse_special=True)[: len(costs) - 1]
        tokens = tokens[: constraint.admitted(tokens)]
        starts = [0, *accumulate(len(guess.text) for guess in chain)]
        chances = list(accumulate((self._rates[guess] for guess in chain), mul))
        gains, end = [0.0], 0
        for token in tokens:
            end += len(vocabulary.pieces[token])
            last = min(bisect_left(starts, end), len(chain)) - 1
            following = chain[last : bisect_right(starts, end)]
            is_choice = (
                end == len(text)
                or any(g.kind for g in following[1:])
                or (following[0].is_free and not following[1:])
            )
            gains.append(gains[-1] + chances[last] * (1 + overhead * is_choice))
        net = np.array(gains) - costs[: len(gains)]
        return float(net.max()), tokens[: net.argmax()]
