"""A reasoning model's thinking: free text before the reply, which no grammar or parser sees."""

import codecs
from collections.abc import Callable, Iterator

from toolbound.chat.events import Thought
from toolbound.chat.probe import Reasoning
from toolbound.chat.request import Thinking
from toolbound_grammars import Vocabulary
from toolbound_grammars.syntax import held_back

_BUDGETS = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096}
_LEAST_FOR_A_CALL = 256
_MOST_BLANKS = 4


def budget(thinking: Thinking, room: int, must_finish: bool) -> int:
    """Tokens to think with. A required call or format keeps half of the room, or all of a small one."""
    wanted = _BUDGETS.get(thinking.effort or "", room) if thinking.budget is None else thinking.budget
    return min(wanted, room - max(room // 2, _LEAST_FOR_A_CALL) if must_finish else room)


class Thinker:
    def __init__(
        self, reasoning: Reasoning, vocabulary: Vocabulary, pick: Callable[[list[int]], int]
    ) -> None:
        """`pick` chooses the token that follows the given ones."""
        self._reasoning, self._vocabulary, self._pick = reasoning, vocabulary, pick
        self.tokens: list[int] = []
        self.unused: list[int] = []
        """What the model wrote when it did not think after all."""

    def opens(self, room: int) -> bool:
        """Lets the model write for as long as it may be opening a reasoning block."""
        opener, text = self._reasoning.open.encode(), b""
        while len(self.unused) < room and len(text) - len(text.lstrip()) < _MOST_BLANKS:
            self.unused.append(self._pick(self.unused))
            piece = self._vocabulary.pieces[self.unused[-1]]
            text += piece
            if text.lstrip().startswith(opener):
                self.tokens, self.unused = self.unused, []
                return True
            if not piece or not opener.startswith(text.lstrip()):
                break
        return False

    def think(self, most: int, room: int) -> Iterator[Thought]:
        """Until the model closes the block, we close it after `most` tokens, or the room is full."""
        pieces, close = self._vocabulary.pieces, self._reasoning.close.encode()
        utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        pending = b"".join(pieces[token] for token in self.tokens).partition(self._reasoning.open.encode())[2]
        has_begun, owed = False, close
        while owed and len(self.tokens) < min(most, room):
            token = self._pick(self.tokens)
            if token in self._vocabulary.end_tokens:
                break
            pending += pieces[token]
            if (at := pending.find(close)) >= 0:
                # The token may go on past the tag, where the reply's own spacing belongs.
                kept = pieces[token][: len(pieces[token]) - len(pending) + at + len(close)]
                self.tokens += [token] if kept == pieces[token] else self._vocabulary.spell(kept)
                pending, owed = pending[:at], b""
            else:
                self.tokens.append(token)
            pending = pending if has_begun else pending.lstrip()
            end = len(pending[: len(pending) - held_back(pending, [close] * bool(owed))].rstrip())
            if text := utf8.decode(pending[:end]):
                yield Thought(text)
            has_begun, pending = has_begun or bool(end), pending[end:]
        if text := utf8.decode(pending.rstrip()):
            yield Thought(text)
        tail = self._vocabulary.tokenizer.tokenize_bytes(
            owed + self._reasoning.after.encode(), parse_special=True
        )
        self.tokens += tail[: max(0, room - len(self.tokens))]
