"""One reply being written: the grammar's matcher and the parser, moving together token by token."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from toolbound_grammars.errors import Violation
from toolbound_grammars.formats import JsonFormat
from toolbound_grammars.parser import Parser, Phase, Position
from toolbound_grammars.raw_text import RawText
from toolbound_grammars.reader import Kind
from toolbound_grammars.reply import ReplyFormat, forget_compiled
from toolbound_grammars.syntax import Quote
from toolbound_grammars.vocabulary import Mask, Vocabulary


class Refusal(NamedTuple):
    """The point within a token at which it is refused."""

    position: Position
    offset: int
    violation: Violation | None
    """What a check found; None if the grammar refused the token."""


class Constraint:
    def __init__(self, reply: ReplyFormat, vocabulary: Vocabulary) -> None:
        self.reply, self.vocabulary, self.parser = reply, vocabulary, Parser(reply)
        self._matcher = reply.matcher(vocabulary)
        self._raw_texts: dict[tuple[str, Quote], RawText] = {}
        self.tokens: list[int] = []
        self.text = b""
        self.ends = [0]
        """`ends[n]` is the length of the text of the first n tokens."""
        self.positions = [Position()]
        """Likewise, the position after each number of tokens."""
        self._unmatched: set[int] = set()
        self._pinned = b""
        self._forced: list[int] = []
        self._tried: tuple[int, Position] | None = None

    @property
    def position(self) -> Position:
        return self.positions[-1]

    @property
    def is_complete(self) -> bool:
        """Nothing can follow but the end of the turn."""
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    @property
    def may_end(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def is_between_values(self) -> bool:
        """Whether a value may begin or a container end here."""
        if frame := self.position.frame:
            return frame.kind in (Kind.AWAITED, Kind.ARRAY, Kind.OBJECT)
        return isinstance(self.reply.answer, JsonFormat) and self._answer_may_start(self.text)

    @property
    def string_endings(self) -> Mask | None:
        """Inside a string value, the tokens with which its end can begin."""
        frame = self.position.frame
        return self.vocabulary.beginning(frame.quote.endings) if frame and frame.kind is Kind.STRING else None

    def _answer_may_start(self, text: bytes) -> bool:
        reply = self.reply
        return bool(reply.answer) and not reply.must_call and text == reply.answer_open.encode()

    def allows(self, token: int) -> bool:
        if token in self.vocabulary.end_tokens:
            return self.may_end and not self._matcher.is_error() and self._keeps_pinned(b"")
        if self._matcher.validate_tokens([token]) != 1:
            return False
        piece = self.vocabulary.pieces[token]
        return self._keeps_pinned(piece) and self._suits_raw_text(piece)

    def mask(self) -> Mask:
        """The tokens that `allows` accepts; where text is forced, only the usual way to spell it."""
        if first := self._pinned[len(self.text) : len(self.text) + 1]:
            mask = self.vocabulary.where(lambda piece: piece.startswith(first))
        else:
            mask = self.vocabulary.allowed_by(self._matcher)
            if raw_text := self._raw_text():
                return raw_text.narrow(mask)
            if not (self.position.callee and self.position.callee.text):
                return mask
        for token in mask.nonzero()[0]:
            mask[token] = self.allows(int(token))
        return mask

    def forced(self) -> list[int]:
        """The tokens that must come next, in the model's usual spelling."""
        if not self._forced:
            tokens = self._matcher.compute_ff_tokens()
            self._forced = tokens[: self.admitted(tokens)] if tokens and self.allows(tokens[0]) else []
        return self._forced

    def frame_token(self) -> int | None:
        """The token that must come next, if it is only markup. It may be the end of the turn.

        A token that the rules of a name, key or value force is not one: the model may mean something else.
        """
        position, reply = self.position, self.reply
        is_in_answer = position.phase is Phase.TEXT and reply.answer is not None
        if position.phase is Phase.VALUE or is_in_answer or self._answer_may_start(self.text):
            return None
        if self.is_complete:
            return self.vocabulary.tokenizer.eos_token
        if not (forced := self.forced()):
            return None
        if reply.has_one_name:
            return forced[0]
        with_token = self.text + self.vocabulary.pieces[forced[0]]
        name = self.parser.name_span(position, with_token)
        return None if name and name[0] < len(with_token) and name[1] >= len(self.text) else forced[0]

    def pinned_tokens(self) -> Mask | None:
        """After a rewind into a token, the tokens that write its text again."""
        return self.vocabulary.where(self._keeps_pinned) if len(self._pinned) > len(self.text) else None

    def admitted(self, tokens: Sequence[int]) -> int:
        """How many of the tokens the grammar would take next."""
        return self._matcher.validate_tokens(list(tokens))

    def accept(self, token: int) -> None:
        """Adds an allowed token. Raises Violation, and then stays where it was."""
        position = self._position_after(token)
        if not self._matcher.consume_token(token):
            raise Violation("grammar", self._matcher.get_error().partition("\n")[0])
        self._forced = self._forced[1:] if self._forced[:1] == [token] else []
        self._append(token, position)

    def _append(self, token: int, position: Position) -> None:
        self.tokens.append(token)
        self.text += self.vocabulary.pieces[token]
        self.ends.append(len(self.text))
        self.positions.append(position)
        self._tried = None

    def may_keep_in_string(self, count: int, token: int) -> bool:
        """Whether a tool's own grammar would take what `keep_in_string` adds."""
        raw_text = self._raw_text(self.positions[count], self.text[: self.ends[count]])
        return not raw_text or raw_text.goes_on_with(
            self.text[self.ends[count] :] + self.vocabulary.pieces[token]
        )

    def keep_in_string(self, count: int, token: int) -> None:
        """Makes all after the first `count` tokens, and `token`, the content of the raw string they stand in.

        No grammar tells a closing tag in a value from the one that ends it, so the matcher is not shown it.
        """
        tokens = [*self.tokens[count:], token]
        self.rewind(self.ends[count])
        for each in tokens:
            self._unmatched.add(len(self.tokens))
            self._append(each, self.position._replace(offset=len(self.text + self.vocabulary.pieces[each])))

    def refusal(self, token: int) -> Refusal | None:
        """Where the grammar or a check would stop the token, if anywhere. Nothing is changed."""
        piece, violation = self.vocabulary.pieces[token], None
        if self.allows(token):
            try:
                self._position_after(token)
                return None
            except Violation as error:
                violation = error
        position, text = self.position, self.text
        for count in range(self._admitted_bytes(piece)):
            try:
                position = self.parser.read(position, self.text + piece[: count + 1])
            except (Violation, ValueError):
                break
            text = self.text + piece[: count + 1]
        if position.phase is Phase.START and self._answer_may_start(text):
            position = self.parser.answer_start()
        return Refusal(position, len(text), violation)

    def _admitted_bytes(self, piece: bytes) -> int:
        of_byte = self.vocabulary.of_byte
        count = self.admitted([of_byte[byte] for byte in takewhile(of_byte.__contains__, piece)])
        return next((at for at in range(count) if not self._suits_raw_text(piece[: at + 1])), count)

    def _position_after(self, token: int) -> Position:
        """Remembered, because a token is usually tried just before it is accepted."""
        if self._tried is None or self._tried[0] != token:
            try:
                if token in self.vocabulary.end_tokens:
                    position = self.parser.finish(self.position, self.text)
                else:
                    position = self.parser.read(self.position, self.text + self.vocabulary.pieces[token])
            except ValueError:
                raise self.dead_end() from None
            self._tried = (token, position)
        return self._tried[1]

    def dead_end(self) -> Violation:
        """What to report when no token is allowed."""
        if self._matcher.is_error():
            forget_compiled()
        frame = self.position.frame
        message = self._matcher.get_error().partition("\n")[0] or "nothing valid can follow what was written"
        violation = frame.violation("grammar", message) if frame else Violation("grammar", message)
        violation.tool = self.position.tool
        return violation

    def rewind(self, offset: int) -> None:
        """Drops the tokens that reach past `offset`. The text up to it must be written again as it was."""
        keep = bisect_right(self.ends, offset) - 1
        self._pinned, self._forced, self._tried = self.text[:offset], [], None
        dropped = set(range(keep, len(self.tokens)))
        self._matcher.rollback(len(dropped - self._unmatched))
        self._unmatched -= dropped
        del self.tokens[keep:], self.ends[keep + 1 :], self.positions[keep + 1 :]
        self.text = self.text[: self.ends[-1]]

    def _keeps_pinned(self, piece: bytes) -> bool:
        owed = self._pinned[len(self.text) :]
        return not owed or (bool(piece) and (owed.startswith(piece) or piece.startswith(owed)))

    def _raw_text(self, position: Position | None = None, text: bytes = b"") -> RawText | None:
        """The inner grammar, if the text ends inside a tool's raw input."""
        position, text = position or self.position, text or self.text
        callee, frame = position.callee, position.frame
        if not (callee and callee.text and frame and frame.kind is Kind.STRING):
            return None
        key = (callee.name, frame.quote)
        if key not in self._raw_texts:
            self._raw_texts[key] = RawText(callee.text, self.vocabulary, frame.quote)
        self._raw_texts[key].move_to(text[frame.mark :])
        return self._raw_texts[key]

    def _suits_raw_text(self, piece: bytes) -> bool:
        if raw_text := self._raw_text():
            return raw_text.allows(piece)
        if self.position.callee and self.position.callee.text:
            # One token may open the string and go on into it.
            for end in range(1, len(piece) + 1):
                position = self.parser.read(self.position, self.text + piece[:end])
                if position.frame and position.frame.kind is Kind.STRING:
                    text, start = self.text + piece, position.frame.mark
                    raw_text = self._raw_text(position, text[:start])
                    return not raw_text or raw_text.allows(text[start:])
        return True
