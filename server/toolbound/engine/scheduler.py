"""The engine thread: gathers what all requests want evaluated and runs it as one batch, over and over.

Each request thinks on a thread of its own, so one that is slow to choose a token holds up no other.
"""

import logging
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from toolbound.engine.cache import PrefixCache
from toolbound.engine.llama import CacheFull, Context, Logits, Span
from toolbound.engine.pass_cost import PassCost
from toolbound.engine.saved import DiskCache, RamCache, common_length

Costs = NDArray[np.float64]

SHORT = 64
"""The most logits that one step may ask for, and the size of a prompt's chunks while others are writing."""
_PATIENCE = 0.01  # seconds to wait for a request's next step, so that it joins the same batch
_IDLE_BEFORE_WRITING = 0.5
_WORTH_WRITING = 512  # tokens
_MOST_UNWRITTEN = 4
_TURN_HEADER = 12  # tokens at a prompt's end that the next prompt may spell otherwise
_BETWEEN_CHECKPOINTS = 128
_BETWEEN_REPORTS = 10.0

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

    def __init__(self, engine: "Engine", prompt: list[int] | None = None, stable: int = 0) -> None:
        """The first `stable` tokens of the prompt are system text and tools, which others will send too."""
        self._engine, self.prefix = engine, (prompt or [])[:stable]
        self.marks = (stable, len(prompt or []) - _TURN_HEADER)
        """Lengths that later prompts are likely to branch off at."""
        self.checkpointed = 0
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
    def __init__(
        self, context: Context, ram: RamCache, disk: DiskCache | None = None, drafts: bool = True
    ) -> None:
        self._drafts = drafts
        self.context, self.cache = context, PrefixCache(context, ram, disk)
        self._unwritten: deque[list[int]] = deque(maxlen=_MOST_UNWRITTEN if disk else 0)
        self._last_report = self.seconds = 0.0
        self.passes = 0
        self.failure: Exception | None = None
        self._cost = PassCost()
        self._sequences: list[Sequence] = []  # oldest first
        self._most_running = context.slots
        self._changed = threading.Condition()
        self._stopping = self._is_stirred = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return not self._sequences

    @property
    def waiting(self) -> int:
        return sum(sequence.slot is None for sequence in list(self._sequences))

    @property
    def pass_overhead(self) -> float:
        """What a sequence saves by needing one pass fewer, in tokens. Running sequences share the cost."""
        if not self._drafts:
            return 0
        # After a wrong draft, a recurrent model must also evaluate the right part of it again.
        return self._cost.overhead / max(1, len(self._sequences)) / (1 + self.context.is_recurrent)

    def added_costs(self, tokens: int) -> Costs:
        """What 0, 1, 2 ... more tokens add to a pass of so many."""
        table = self._cost.table
        if len(self._sequences) > 1:  # the others' tokens fill the groups
            return np.arange(SHORT, dtype=np.float64)
        start = tokens if tokens + SHORT < len(table) else SHORT + tokens % 16
        return table[start : start + SHORT] - float(table[start])

    def likely_cached(self, tokens: list[int]) -> int:
        """Safe from any thread, and only a guess."""
        return max(common_length(held.copy(), tokens) for held in self.cache.tokens)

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
            self._is_stirred = True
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
                elif self._unwritten and self._stays_idle():
                    self.cache.persist(self._unwritten.pop())
            while self._unwritten and not self._sequences:
                self.cache.persist(self._unwritten.pop())
        except Exception as error:
            log.exception("The engine failed.")
            self.failure = RuntimeError(f"The engine failed: {error}")
        with self._changed:
            self._stopping = True
            for sequence in self._sequences:
                if sequence.step:
                    sequence.step.result.set_exception(self.failure or Closed())

    def _stays_idle(self) -> bool:
        with self._changed:
            return not self._changed.wait_for(lambda: self._sequences or self._stopping, _IDLE_BEFORE_WRITING)

    def _next_batch(self) -> list[tuple[Sequence, _Step, Span]]:
        with self._changed:
            for sequence in [sequence for sequence in self._sequences if sequence.closed]:
                self._retire(sequence)
            thinking = [s.expected_until for s in self._sequences if s.step is None]
            delay = max(thinking, default=0) - time.monotonic()
            waiting, self._is_stirred = list(self._sequences), False
        # Without the lock, which the event loop takes too: saving or loading a state can take seconds.
        batch = self._plan(waiting) if delay <= 0 else []
        with self._changed:
            if not (batch or self._is_stirred or self._stopping or (self._unwritten and not waiting)):
                self._changed.wait(delay if delay > 0 else None)
        return batch

    def _retire(self, sequence: Sequence) -> None:
        if sequence.slot is not None:
            self.cache.release(sequence.slot)
            self._most_running = self.context.slots
            if len(sequence.prefix) >= _WORTH_WRITING and sequence.prefix not in self._unwritten:
                self._unwritten.append(sequence.prefix)
        if sequence.step:
            sequence.step.result.set_exception(Closed())
        if self._sequences == [sequence]:
            self.cache.check()
        self._sequences.remove(sequence)

    def _plan(self, sequences: list[Sequence]) -> list[tuple[Sequence, _Step, Span]]:
        """Short steps, oldest first, and a chunk of one long prompt: the next one may share its prefix."""
        batch, room = [], self.context.batch_size
        reader: tuple[Sequence, _Step, int] | None = None
        running = sum(sequence.slot is not None for sequence in sequences)
        for sequence in sequences:
            if (step := sequence.step) is None:
                continue
            if sequence.slot is None:
                if running >= self._most_running:
                    continue
                if reader and len(step.tokens) - self.cache.best(step.reusable)[0] > 2 * SHORT:
                    continue
                sequence.slot, running = self.cache.claim(step.reusable), running + 1
            start = self.cache.keep(sequence.slot, step.reusable)
            if sequence.cached is None:
                sequence.cached = start
            if (size := len(step.tokens) - start) > 2 * SHORT:
                reader = reader or (sequence, step, sequence.slot)
            elif size <= room:
                batch.append((sequence, step, self._span(sequence, step, sequence.slot, room)))
                room -= size
        if reader and room:
            batch.append((*reader[:2], self._span(*reader, min(room, SHORT) if batch else room)))
            self._report(batch[-1][2].start, len(reader[1].tokens))
        return batch

    def _span(self, sequence: Sequence, step: _Step, slot: int, room: int) -> Span:
        """As much of a step as there is room for, up to the next point that is worth a checkpoint."""
        start, certain = len(self.cache.tokens[slot]), len(step.tokens) - step.outputs
        stops = [min(start + room, certain)] * (len(step.tokens) - start > room)
        if self.context.forgets:
            may_be_undone = step.outputs > 1 and self.context.is_recurrent
            if (
                start in sequence.marks
                or may_be_undone
                or start >= sequence.checkpointed + _BETWEEN_CHECKPOINTS
            ):
                self.cache.checkpoint(slot, is_lasting=start in sequence.marks)
                sequence.checkpointed = start
            stops += [mark for mark in sequence.marks if start < mark <= certain]
            stops += [certain] * (may_be_undone and certain - start > _TURN_HEADER)
        end = min(stops, default=len(step.tokens))
        return Span(slot, start, step.tokens[start:end], 0 if stops else step.outputs)

    def _report(self, done: int, total: int) -> None:
        if total - done > 4 * self.context.batch_size or self._last_report:
            if time.monotonic() > self._last_report + _BETWEEN_REPORTS:
                log.info("Reading a long prompt: %d of %d tokens (%d%%).", done, total, 100 * done // total)
                self._last_report = time.monotonic()
            if total - done <= self.context.batch_size:
                self._last_report = 0.0

    def _evaluate(self, batch: list[tuple[Sequence, _Step, Span]]) -> None:
        spans = [span for _, _, span in batch]
        began = time.monotonic()
        try:
            logits = self.context.evaluate(spans)
        except CacheFull:
            self._make_room()
            return
        now = time.monotonic()
        self.passes, self.seconds = self.passes + 1, self.seconds + now - began
        self._cost.record(sum(len(span.tokens) for span in spans), now - began)
        with self._changed:
            for (sequence, step, span), rows in zip(batch, logits, strict=True):
                self.cache.tokens[span.slot] += span.tokens
                if span.outputs:
                    sequence.step, sequence.expected_until = None, now + _PATIENCE
                    step.result.set_result(rows)

    def _make_room(self) -> None:
        """With nothing idle to evict, the youngest sequence is set aside until another has finished."""
        if self.cache.evict():
            return
        *older, youngest = (sequence for sequence in list(self._sequences) if sequence.slot is not None)
        assert older and youngest.slot is not None, "a sequence alone always fits"
        self.cache.empty(youngest.slot)
        self.cache.release(youngest.slot)
        youngest.slot, self._most_running = None, len(older)
