"""Which tokens each sequence of the KV cache holds, so that no prefix is evaluated twice."""

from pathlib import Path

from toolbound.engine.llama import Context, State
from toolbound.engine.saved import DiskCache, RamCache, Saved, common_length

WORTH_SAVING = 128
"""Fewer tokens than this are evaluated again sooner than a state is saved and restored."""
_RECENT_CHECKPOINTS = 2


class PrefixCache:
    """A slot is claimed by one request, or idle. An idle slot keeps its tokens until its room is needed.

    `tokens[slot]` always equals what llama.cpp holds for that sequence. For the engine thread only.
    """

    def __init__(self, context: Context, ram: RamCache, disk: DiskCache | None) -> None:
        self._context, self._ram, self._disk = context, ram, disk
        self.tokens: list[list[int]] = [[] for _ in range(context.slots)]
        self._idle = list(range(context.slots))  # least recently used first
        self._recent: list[list[Saved]] = [[] for _ in range(context.slots)]

    def best(self, tokens: list[int]) -> tuple[int, int]:
        """The longest usable prefix of `tokens`, and its slot. Changes nothing."""
        ranked = []
        for slot, held in enumerate(self.tokens):
            length = self._reachable(slot, common_length(held, tokens))[0]
            ranked.append((length, slot in self._idle and length == len(held), slot))
        length, _, slot = max(ranked)
        return length, slot

    def _reachable(self, slot: int, length: int) -> tuple[int, Saved | None]:
        """How near to `length` a slot can go back, and the checkpoint that this takes."""
        held = self.tokens[slot]
        if length in (0, len(held)) or length >= self._context.shortest_cut(slot):
            return length, None
        fitting = (e for e in self._ram.entries if e.is_partial and len(e.tokens) <= length)
        usable = (entry for entry in fitting if entry.tokens == held[: len(entry.tokens)])
        checkpoint = max(usable, key=lambda entry: len(entry.tokens), default=None)
        return (len(checkpoint.tokens) if checkpoint else 0), checkpoint

    def claim(self, tokens: list[int]) -> int:
        """Takes an idle slot, filled with the longest prefix of `tokens` that is held or saved anywhere."""
        length, source = self.best(tokens)
        saved = self._best_saved(tokens, length + WORTH_SAVING)
        goes_on = source in self._idle and length == len(self.tokens[source]) and not saved
        slot = source if goes_on else min(self._idle, key=lambda s: (bool(self.tokens[s]), s == source))
        self._idle.remove(slot)
        if saved:
            self.empty(slot)
            self._restore(slot, *saved)
        elif slot != source:
            self.empty(slot)
            if length:
                self._context.share(source, slot)
                self.tokens[slot] = self.tokens[source].copy()
                if source in self._idle:
                    self._idle.append(self._idle.pop(self._idle.index(source)))
        self.keep(slot, tokens)
        return slot

    def _best_saved(self, tokens: list[int], least: int) -> tuple[list[int], State] | None:
        def usable(saved: list[int]) -> int:
            length = common_length(saved, tokens)
            if length == len(saved) or not self._context.forgets:
                return length
            partial = (e.tokens for e in self._ram.entries if e.is_partial and len(e.tokens) <= length)
            return max((len(each) for each in partial if each == saved[: len(each)]), default=0)

        places: dict[Saved | Path, list[int]] = {e: e.tokens for e in self._ram.entries if not e.is_partial}
        places.update(self._disk.tokens.copy().items() if self._disk else ())
        best = max(places, key=lambda place: usable(places[place]), default=None)
        if best is None or usable(places[best]) < least:
            return None
        if isinstance(best, Saved):
            self._ram.discard(best)
            return best.tokens, best.state
        state = self._disk.load(best) if self._disk else None
        return None if state is None else (places[best], state)

    def _restore(self, slot: int, tokens: list[int], state: State) -> None:
        while not self._context.restore(slot, state):
            if not self.evict():
                return
        self.tokens[slot] = tokens.copy()

    def keep(self, slot: int, tokens: list[int]) -> int:
        """Takes a slot back to what it has in common with `tokens`, or before; returns that length."""
        length, checkpoint = self._reachable(slot, common_length(self.tokens[slot], tokens))
        if length < len(self.tokens[slot]):
            if checkpoint:
                self._ram.touch(checkpoint)
            is_restored = not checkpoint or self._context.restore(slot, checkpoint.state, partial=True)
            if not (is_restored and self._context.cut(slot, length)):
                length = 0
                self._context.cut(slot, 0)
            del self.tokens[slot][length:]
        return length

    def checkpoint(self, slot: int, is_lasting: bool) -> None:
        """Saves what the model would forget, so that this point can be come back to."""
        tokens, recent = self.tokens[slot], self._recent[slot]
        if not tokens or any(entry.is_partial and entry.tokens == tokens for entry in self._ram.entries):
            return
        entry = Saved(tokens.copy(), self._context.save(slot, partial=True), is_partial=True)
        if not is_lasting:
            recent.append(entry)
            if len(recent) > _RECENT_CHECKPOINTS:
                self._ram.discard(recent.pop(0))
        self._ram.add(entry)

    def release(self, slot: int) -> None:
        self._idle.append(slot)
        self._recent[slot].clear()

    def empty(self, slot: int) -> None:
        """What no other slot holds goes to RAM."""
        tokens = self.tokens[slot]
        others = (common_length(tokens, held) for held in self.tokens if held is not tokens)
        is_worth_it = len(tokens) >= WORTH_SAVING and len(tokens) - max(others, default=0) >= WORTH_SAVING
        if is_worth_it and self._context.state_size(slot) <= self._ram.most_bytes:
            self._ram.add(Saved(tokens.copy(), self._context.save(slot)))
        self.keep(slot, [])

    def evict(self) -> bool:
        """Empties the idle slot that was used longest ago, if there is one to empty."""
        slot = next((slot for slot in self._idle if self.tokens[slot]), None)
        if slot is not None:
            self.empty(slot)
        return slot is not None

    def persist(self, prefix: list[int]) -> None:
        """Writes a prefix to disk, if a slot still holds it. For when no request is running."""
        if (
            not self._disk
            or prefix in self._disk.tokens.copy().values()
            or self.best(prefix)[0] < len(prefix)
        ):
            return
        slot = self.claim(prefix)
        if self.tokens[slot] == prefix:
            self._disk.add(prefix, self._context.save(slot))
        self.release(slot)

    def check(self) -> None:
        """With no request running: no slot has leaked, and our record agrees with llama.cpp's."""
        assert sorted(self._idle) == list(range(self._context.slots)), "a slot has leaked"
        for slot, tokens in enumerate(self.tokens):
            assert self._context.length(slot) == len(tokens), f"slot {slot} is out of step"
