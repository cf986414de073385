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
from toolbound.chat.prompt import Prompt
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


def _without_last_frame(draft: list[int], constraint: Constraint) -> list[int]:
    """No choice follows the markup that ends the only call, so it needs no logits."""
    dialect, pieces = constraint.reply.dialect, constraint.vocabulary.pieces
    if not dialect or (constraint.reply.parallel and dialect.between is not None):
        return draft
    closing, ends = dialect.closing.encode(), [*accumulate(len(pieces[token]) for token in draft)]
    if not (closing and b"".join(pieces[token] for token in draft).endswith(closing)):
        return draft
    return draft[: bisect_left(ends, ends[-1] - len(closing))]


class Lookahead:
    """One reply's access to the model. `close` is safe from any thread."""

    def __init__(self, engine: Engine, prompt: Prompt, guesser: Guesser, rates: HitRates) -> None:
        self._engine, self._prompt, self._guesser, self._rates = engine, prompt, guesser, rates
        self._first = self._sequence = Sequence(engine, prompt.tokens, prompt.stable)
        self._evaluated: list[int] = []
        self._rows: list[Logits] = []
        self._guessed: dict[int, list[list[Guess]]] = {}
        self.passes, self.is_closed = 0, False

    @property
    def cached(self) -> int:
        """How many tokens of the first pass came from the cache."""
        return self._first.cached or 0

    def close(self) -> None:
        self.is_closed = True
        self._sequence.close()

    def logits(
        self, tokens: list[int], constraint: Constraint | None = None, draft: list[int] | None = None
    ) -> Logits:
        """The logits after `tokens`. `constraint`, if it stands at their end, is what drafts come from."""
        beyond = len(self._evaluated) - len(tokens)
        if not (0 <= beyond < len(self._rows) and self._evaluated[: len(tokens)] == tokens):
            most = min(SHORT - 1, self.room(tokens))
            draft = (
                _without_last_frame(self._draft(constraint, tokens, most), constraint)
                if constraint
                else (draft or [])[:most]
            )
            return self.rows(tokens + draft, 1 + len(draft))[0]
        return self._rows[-1 - beyond]

    def rows(self, tokens: list[int], count: int) -> list[Logits]:
        """The logits after each of the last `count` tokens."""
        self._evaluated, self._rows = tokens, self._sequence.logits(tokens, count)
        self.passes += 1
        return self._rows

    def rows_apart(self, tokens: list[int], count: int) -> list[Logits]:
        """The same for another conversation, whose tokens must not replace this one's in the cache."""
        self._change_sequence(Sequence(self._engine))
        rows = self.rows(tokens, count)
        self._change_sequence(Sequence(self._engine, self._prompt.tokens, self._prompt.stable))
        return rows

    def _change_sequence(self, sequence: Sequence) -> None:
        """A reply holds one slot at a time, or a full server could wait for itself."""
        self._sequence.close()
        self._sequence = sequence
        if self.is_closed:
            sequence.close()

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

    def _draft(self, constraint: Constraint, tokens: list[int], most: int) -> list[int]:
        """At least the forced tokens, which are checked against their logits as any guess is."""
        forced = constraint.forced()[:most]
        if not self._engine.pass_overhead:
            return forced
        chains = self._guessed[len(constraint.text)] = self._guesser.chains(constraint)
        if not chains:
            return forced
        held = (
            common_length(self._evaluated, tokens) if self._evaluated else self._engine.likely_cached(tokens)
        )
        costs = self._engine.added_costs(max(1, len(tokens) - held))[: most + 1]
        gain, draft = max(self._best_part(chain, constraint, costs) for chain in chains)
        return draft if gain > 0 and len(draft) >= len(forced) else forced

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
