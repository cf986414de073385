"""Which tokens each sequence of the KV cache holds, so that no prefix is evaluated twice."""

from bisect import bisect_left

from toolbound.engine.llama import Context


def common_length(first: list[int], second: list[int]) -> int:
    size = min(len(first), len(second))
    if first[:size] == second[:size]:
        return size
    return bisect_left(range(size), True, key=lambda index: first[: index + 1] != second[: index + 1])


class PrefixCache:
    """A slot is claimed by one request, or idle. An idle slot keeps its tokens until its room is needed.

    `tokens[slot]` always equals what llama.cpp holds for that sequence. For the engine thread only.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.tokens: list[list[int]] = [[] for _ in range(context.slots)]
        self._idle = list(range(context.slots))  # least recently used first

    def best(self, tokens: list[int]) -> tuple[int, int]:
        """The longest usable prefix of `tokens`, and its slot. Changes nothing."""

        def usable(slot: int) -> int:
            length = common_length(self.tokens[slot], tokens)
            return length if self._context.can_rewind or self._can_continue(slot, length) else 0

        return max((usable(slot), slot) for slot in range(self._context.slots))

    def _can_continue(self, slot: int, length: int) -> bool:
        return slot in self._idle and length == len(self.tokens[slot])

    def claim(self, tokens: list[int]) -> int:
        """Takes an idle slot, filled with the longest prefix of `tokens` that any slot holds."""
        length, source = self.best(tokens)
        slot = (
            source
            if self._can_continue(source, length)
            else min(self._idle, key=lambda s: bool(self.tokens[s]))
        )
        self._idle.remove(slot)
        if slot != source:
            self.keep(slot, [])
            if length:
                self._context.share(source, slot, length)
                self.tokens[slot] = tokens[:length]
        self.keep(slot, tokens)
        return slot

    def keep(self, slot: int, tokens: list[int]) -> int:
        """Cuts a slot back to what it has in common with `tokens`, and returns that length."""
        length = common_length(self.tokens[slot], tokens)
        if length < len(self.tokens[slot]):
            if not self._context.cut(slot, length):
                length = 0
                self._context.cut(slot, 0)
            del self.tokens[slot][length:]
        return length

    def release(self, slot: int) -> None:
        self._idle.append(slot)

    def evict(self) -> bool:
        """Empties the idle slot that was used longest ago, if there is one to empty."""
        slot = next((slot for slot in self._idle if self.tokens[slot]), None)
        if slot is not None:
            self.keep(slot, [])
        return slot is not None

    def check(self) -> None:
        """With no request running: no slot has leaked, and our record agrees with llama.cpp's."""
        assert sorted(self._idle) == list(range(self._context.slots)), "a slot has leaked"
        for slot, tokens in enumerate(self.tokens):
            assert self._context.length(slot) == len(tokens), f"slot {slot} is out of step"
