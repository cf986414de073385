"""A reasoning model's thinking: free text before the reply, which no grammar or parser sees."""

import codecs

from toolbound.chat.plan import Plan
from toolbound.chat.request import Thinking
from toolbound_grammars.syntax import held_back

_BUDGETS = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096}
_LEAST_FOR_A_CALL = 256
_MOST_BLANKS = 4


def budget(thinking: Thinking, room: int, must_finish: bool) -> int:
    """Tokens to think with. A required call or format keeps half of the room, or all of a small one."""
    wanted = _BUDGETS.get(thinking.effort or "", room) if thinking.budget is None else thinking.budget
    return min(wanted, room - max(room // 2, _LEAST_FOR_A_CALL) if must_finish else room)


class Thoughts:
    """Takes the model's tokens until the block is closed or the budget spent, or it does not think."""

    def __init__(self, plan: Plan) -> None:
        request, reasoning = plan.request, plan.prompter.habits.reasoning
        self._vocabulary, self._room = plan.vocabulary, plan.engine.context.size - len(plan.prompt.tokens)
        if request.max_tokens is not None:
            self._room = min(self._room, request.max_tokens)
        self._budget = budget(request.thinking, self._room, plan.reply.must_call or bool(plan.reply.answer))
        tags = (reasoning.open, reasoning.close, reasoning.after) if reasoning else ("", "", "")
        self._open, self._close, self._after = (tag.encode() for tag in tags)
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unsent, self._has_sent = b"", False
        self._is_inside = plan.prompt.thinking == "open"
        self.is_over = plan.prompt.thinking == "closed" or not self._room
        self.tokens: list[int] = []
        self.unused: list[int] = []
        """What the model wrote when it did not think after all. It begins the reply."""
        if self._is_inside and self._budget <= 0:
            self._end(self._close)

    def add(self, token: int) -> str:
        """Returns the text that can now be sent."""
        piece = self._vocabulary.pieces[token]
        self._unsent += piece
        if not self._is_inside:
            self.tokens.append(token)
            self._look_for_opening(piece)
        elif token in self._vocabulary.end_tokens:
            self._end(self._close)
        elif (at := self._unsent.find(self._close)) >= 0:
            # The token may go on past the tag, where the reply's own spacing belongs.
            kept = piece[: len(piece) - len(self._unsent) + at + len(self._close)]
            self.tokens += [token] if kept == piece else self._vocabulary.spell(kept)
            self._unsent = self._unsent[:at]
            self._end(b"")
        else:
            self.tokens.append(token)
        if self._is_inside and not self.is_over and len(self.tokens) >= self._budget:
            self._end(self._close)
        return self._sendable() if self._is_inside else ""

    def _look_for_opening(self, piece: bytes) -> None:
        text = self._unsent.lstrip()
        if text.startswith(self._open):
            self._is_inside, self._unsent = True, text.removeprefix(self._open)
            return
        may_open = piece and self._open.startswith(text) and len(self._unsent) - len(text) < _MOST_BLANKS
        if not may_open or len(self.tokens) >= self._room:
            self.tokens, self.unused, self.is_over = [], self.tokens, True

    def _end(self, owed: bytes) -> None:
        tail = self._vocabulary.tokenizer.tokenize_bytes(owed + self._after, parse_special=True)
        self.tokens += tail[: max(0, self._room - len(self.tokens))]
        self.is_over = True

    def _sendable(self) -> str:
        """Without the blanks around the thought, and without what may be the start of the closing tag."""
        text = self._unsent if self._has_sent else self._unsent.lstrip()
        held = 0 if self.is_over else held_back(text, [self._close])
        end = len(text[: len(text) - held].rstrip())
        self._unsent, self._has_sent = text[end:], self._has_sent or end > 0
        return self._utf8.decode(text[:end])
