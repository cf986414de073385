"""The engine thread: gathers what all requests want evaluated and runs it as one batch, over and over.

Each request thinks on a thread of its own, so one that is slow to choose a token holds up no other.
"""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from toolbound.engine.cache import PrefixCache
from toolbound.engine.llama import CacheFull, Context, Logits, Span
from toolbound.engine.pass_cost import PassCost

SHORT = 64
"""The most logits that one step may ask for, and the size of a prompt's chunks while others are writing."""
_PATIENCE = 0.01  # seconds to wait for a request's next step, so that it joins the same batch

log = logging.getLogger(__name__)


class Closed(Exception):
    """The sequence was closed, so its logits will never come."""


@dataclass
class _Step:
    tokens: list[int]
    outputs: int
    result: Future[list[Logits]] = field(default_factory=Future)

    @property
    def reusable(self) -> list[int]:
        return self.tokens[: -self.outputs]


class Sequence:
    """One reply's use of the model. It takes a place in the queue with its first step."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.cached: int | None = None
        """How many tokens of its first step came from the cache."""
        self.closed = False
        self.slot: int | None = None
        self.step: _Step | None = None
        self.expected_until = 0.0

    def logits(self, tokens: list[int], outputs: int = 1) -> list[Logits]:
        """The logits after each of the last `outputs` tokens. Only what differs from before is evaluated."""
        step = _Step(tokens, outputs)
        self._engine.submit(self, step)
        return step.result.result()

    def close(self) -> None:
        """Frees the sequence's place within one pass. Safe from any thread, any number of times."""
        self._engine.submit(self, None)


class Engine:
    def __init__(self, context: Context) -> None:
        self.context, self.cache = context, PrefixCache(context)
        self.failure: Exception | None = None
        self._cost = PassCost()
        self._sequences: list[Sequence] = []  # oldest first
        self._most_running = context.slots
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return not self._sequences

    @property
    def pass_overhead(self) -> float:
        """What a sequence saves by needing one pass fewer, in tokens. Running sequences share the cost."""
        return self._cost.overhead / max(1, len(self._sequences)) if self.context.can_rewind else 0

    def submit(self, sequence: Sequence, step: _Step | None) -> None:
        with self._changed:
            if step is None:
                sequence.closed = True
            elif sequence.closed or self._stopping:
                raise self.failure or Closed
            else:
                sequence.step = step
                if sequence not in self._sequences:
                    self._sequences.append(sequence)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stopping:
                if batch := self._next_batch():
                    self._evaluate(batch)
        except Exception as error:
            log.exception("The engine failed.")
            self.failure = RuntimeError(f"The engine failed: {error}")
        with self._changed:
            self._stopping = True
            for sequence in self._sequences:
                if sequence.step:
                    sequence.step.result.set_exception(self.failure or Closed())

    def _next_batch(self) -> list[tuple[Sequence, _Step, Span]]:
        with self._changed:
            for sequence in [sequence for sequence in self._sequences if sequence.closed]:
                self._retire(sequence)
            thinking = [s.expected_until for s in self._sequences if s.step is None]
            delay = max(thinking, default=0) - time.monotonic()
            batch = self._plan() if delay <= 0 else []
            if not batch and not self._stopping:
                self._changed.wait(delay if delay > 0 else None)
            return batch

    def _retire(self, sequence: Sequence) -> None:
        if sequence.slot is not None:
            self.cache.release(sequence.slot)
            self._most_running = self.context.slots
        if sequence.step:
            sequence.step.result.set_exception(Closed())
        if self._sequences == [sequence]:
            self.cache.check()
        self._sequences.remove(sequence)

    def _plan(self) -> list[tuple[Sequence, _Step, Span]]:
        """Short steps, oldest first, and a chunk of one long prompt: the next one may share its prefix."""
        batch, room = [], self.context.batch_size
        reader: tuple[Sequence, _Step, int] | None = None
        running = sum(sequence.slot is not None for sequence in self._sequences)
        for sequence in self._sequences:
            if (step := sequence.step) is None:
                continue
            if sequence.slot is None:
                if running >= self._most_running:
                    continue
                if reader and len(step.tokens) - self.cache.best(step.reusable)[0] > SHORT:
                    continue
                sequence.slot, running = self.cache.claim(step.reusable), running + 1
            start = self.cache.keep(sequence.slot, step.reusable)
            if sequence.cached is None:
                sequence.cached = start
            if (size := len(step.tokens) - start) > SHORT:
                reader = reader or (sequence, step, sequence.slot)
            elif size <= room:
                batch.append((sequence, step, Span(sequence.slot, start, step.tokens[start:], step.outputs)))
                room -= size
        if reader and room:
            sequence, step, slot = reader
            start, room = len(self.cache.tokens[slot]), min(room, SHORT) if batch else room
            is_last = len(step.tokens) - start <= room
            chunk = step.tokens[start:] if is_last else step.reusable[start : start + room]
            batch.append((sequence, step, Span(slot, start, chunk, step.outputs * is_last)))
        return batch

    def _evaluate(self, batch: list[tuple[Sequence, _Step, Span]]) -> None:
        spans = [span for _, _, span in batch]
        began = time.monotonic()
        try:
            logits = self.context.evaluate(spans)
        except CacheFull:
            self._make_room()
            return
        now = time.monotonic()
        if (size := sum(len(span.tokens) for span in spans)) <= SHORT:
            self._cost.record(size, now - began)
        with self._changed:
            for (sequence, step, span), rows in zip(batch, logits, strict=True):
                self.cache.tokens[span.slot] += span.tokens
                if span.outputs:
                    sequence.step, sequence.expected_until = None, now + _PATIENCE
                    step.result.set_result(rows)

    def _make_room(self) -> None:
        """With nothing idle to evict, the youngest sequence starts again once another has finished."""
        if self.cache.evict():
            return
        with self._changed:
            *older, youngest = (sequence for sequence in self._sequences if sequence.slot is not None)
            assert older and youngest.slot is not None, "a sequence alone always fits"
            self.cache.keep(youngest.slot, [])
            self.cache.release(youngest.slot)
            youngest.slot, self._most_running = None, len(older)
