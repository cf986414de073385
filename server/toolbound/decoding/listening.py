"""Lets the model write on past a refused token, with no constraint, to learn what it means."""

from collections.abc import Callable

from toolbound.decoding.state import ReplyState
from toolbound.engine.llama import Logits
from toolbound_grammars.loose import Heard

_MOST_TOKENS = 96


class Listener:
    """The reply as the model would have it. Nothing that is heard becomes part of the reply."""

    def __init__(self, refused: int, state: ReplyState, logits_after: Callable[[list[int]], Logits]) -> None:
        """`logits_after` takes the reply's tokens."""
        self._vocabulary, self._logits_after = state.vocabulary, logits_after
        self.tokens, self.text, self.heard = (
            state.constraint.tokens.copy(),
            state.constraint.text,
            Heard.SO_FAR,
        )
        for token in state.pending if state.pending[:1] == [refused] else [refused]:
            self._add(token)
        self._most = min(len(self.tokens) + _MOST_TOKENS, state.room)

    def hear_more(self) -> None:
        if len(self.tokens) >= self._most:
            self.heard = Heard.ENOUGH
        else:
            self._add(int(self._logits_after(self.tokens).argmax()))

    def _add(self, token: int) -> None:
        if token in self._vocabulary.end_tokens:
            self.heard = Heard.ALL
        else:
            self.tokens.append(token)
            self.text += self._vocabulary.pieces[token]
