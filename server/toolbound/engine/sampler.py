"""Chooses a token from logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from toolbound.engine.llama import Logits

_NEGLIGIBLE = 27


def _uniform(tokens: NDArray[np.intp], key: np.uint64) -> NDArray[np.float64]:
    """A random number for each token that does not depend on which others are asked for (SplitMix64)."""
    mixed = tokens.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed >> np.uint64(12)) + 0.5) / 2.0**52


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.7
    top_p: float = 0.95
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)


class Sampler:
    def __init__(self, settings: Sampling, stream: int = 0) -> None:
        """Samplers with one seed and different streams choose independently."""
        self._settings = settings
        seed = settings.seed
        self._random = np.random.default_rng(None if seed is None else [seed % 2**64, stream])

    def adjusted(self, logits: Logits, written: Sequence[int]) -> Logits:
        """A copy with the bias, and with the penalties for the reply's tokens so far."""
        settings, logits = self._settings, logits.copy()
        if written and (
            settings.presence_penalty or settings.frequency_penalty or settings.repetition_penalty != 1
        ):
            tokens, counts = np.unique(written, return_counts=True)
            logits[tokens] /= settings.repetition_penalty ** np.sign(logits[tokens])
            logits[tokens] -= settings.presence_penalty + settings.frequency_penalty * counts
        if settings.logit_bias:
            logits[list(settings.logit_bias)] += list(settings.logit_bias.values())
        return logits

    def pick(self, logits: Logits) -> int:
        """Tokens at minus infinity are never picked; at least one must be finite."""
        temperature = self._settings.temperature
        if temperature < 1e-4:
            return int(logits.argmax())
        # Tokens further behind than this are, all together, rarer than one in a million.
        near = np.flatnonzero(logits >= logits.max() - _NEGLIGIBLE * temperature)
        weights = np.exp((logits[near] - logits.max()) / np.float32(temperature))
        kept = self._truncated(weights)
        # A race between exponential clocks, one for each token. Unlike a walk along the cumulative sum it
        # rarely changes its result for a seed when batching moves the logits' last digits.
        clocks = -np.log(_uniform(near[kept], self._random.integers(2**63, dtype=np.uint64)))
        return int(near[kept[(clocks / weights[kept]).argmin()]])

    def _truncated(self, weights: Logits) -> NDArray[np.intp]:
        settings = self._settings
        kept = np.flatnonzero(weights >= max(settings.min_p, 1e-30))
        if 0 < settings.top_k < len(kept):
            kept = kept[np.argpartition(weights[kept], -settings.top_k)[-settings.top_k :]]
        if settings.top_p < 1:
            total = weights[kept].sum(dtype=np.float64)
            # Tokens this light cannot add up to the tail that top_p drops, so they need no sorting.
            kept = kept[weights[kept] >= min(1, (1 - settings.top_p) * total / len(kept))]
            kept = kept[np.argsort(-weights[kept])]
            kept = kept[: np.searchsorted(np.cumsum(weights[kept]), settings.top_p * total) + 1]
        return kept


def log_probabilities(logits: Logits) -> Logits:
    shifted = logits - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
