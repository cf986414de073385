"""One reply being written: the grammar's matcher and the parser, moving together token by token."""

from bisect import bisect_right
from collections.abc import Sequence

from toolbound_grammars.errors import Violation
from toolbound_grammars.json_reader import Kind, is_near_bound
from toolbound_grammars.parser import Parser, Position
from toolbound_grammars.raw_text import RawText
from toolbound_grammars.reply import ReplyFormat
from toolbound_grammars.vocabulary import Mask, Vocabulary


class Constraint:
    def __init__(self, reply: ReplyFormat, vocabulary: Vocabulary) -> None:
        self.reply, self.vocabulary, self.parser = reply, vocabulary, Parser(reply)
        self._matcher = reply.matcher(vocabulary)
        self._raw_texts: dict[str, RawText] = {}
        self.tokens: list[int] = []
        self.text = b""
        self.ends = [0]
        """`ends[n]` is the length of the text of the first n tokens."""
        self._positions = [Position()]
        self._pinned = b""
        self._forced: list[int] = []

    @property
    def position(self) -> Position:
        return self._positions[-1]

    @property
    def is_complete(self) -> bool:
        """Nothing can follow but the end of the turn."""
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    @property
    def is_near_bound(self) -> bool:
        return bool(self.position.frame and is_near_bound(self.position.frame))

    def allows(self, token: int) -> bool:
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

    def admitted(self, tokens: Sequence[int]) -> int:
        """How many of the tokens the grammar would take next."""
        return self._matcher.validate_tokens(list(tokens))

    def accept(self, token: int) -> None:
        """Adds an allowed token. Raises Violation, and then stays where it was."""
        text = self.text + self.vocabulary.pieces[token]
        position = self.parser.read(self.position, text)
        if not self._matcher.consume_token(token):
            raise Violation("grammar", self._matcher.get_error().partition("\n")[0])
        self._forced = self._forced[1:] if self._forced[:1] == [token] else []
        self.tokens.append(token)
        self.ends.append(len(text))
        self._positions.append(position)
        self.text = text

    def objection(self, addition: bytes) -> Violation | None:
        """The rule that `addition` would break, if it is well-formed. The grammar is not asked."""
        try:
            self.parser.read(self.position, self.text + addition)
        except Violation as violation:
            return violation
        except ValueError:
            pass
        return None

    def dead_end(self) -> Violation:
        """What to report when no token is allowed."""
        frame = self.position.frame
        message = self._matcher.get_error().partition("\n")[0] or "nothing valid can follow what was written"
        violation = frame.violation("grammar", message) if frame else Violation("grammar", message)
        violation.tool = self.position.tool
        return violation

    def rewind(self, offset: int) -> None:
        """Drops the tokens that reach past `offset`. The text up to it must be written again as it was."""
        keep = bisect_right(self.ends, offset) - 1
        self._pinned, self._forced = self.text[:offset], []
        self._matcher.rollback(len(self.tokens) - keep)
        del self.tokens[keep:], self.ends[keep + 1 :], self._positions[keep + 1 :]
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
        if callee.name not in self._raw_texts:
            self._raw_texts[callee.name] = RawText(callee.text, self.vocabulary)
        self._raw_texts[callee.name].move_to(text[frame.start + 1 :])
        return self._raw_texts[callee.name]

    def _suits_raw_text(self, piece: bytes) -> bool:
        if raw_text := self._raw_text():
            return raw_text.allows(piece)
        if self.position.callee and self.position.callee.text:
            # One token may open the string and go on into it.
            for end in (index + 1 for index, byte in enumerate(piece) if byte == ord('"')):
                text = self.text + piece[:end]
                if raw_text := self._raw_text(self.parser.read(self.position, text), text):
                    return raw_text.allows(piece[end:])
        return True
