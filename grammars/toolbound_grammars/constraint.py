"""One reply being written: the grammar's matcher and the parser, moving together token by token."""

from bisect import bisect_right
from collections.abc import Sequence

from toolbound_grammars.bounds import bounds_numbers, bounds_strings, has_room
from toolbound_grammars.errors import Violation
from toolbound_grammars.parser import Parser, Position
from toolbound_grammars.raw_text import RawText
from toolbound_grammars.reader import Kind
from toolbound_grammars.reply import ReplyFormat, forget_compiled
from toolbound_grammars.shapes import Array
from toolbound_grammars.syntax import Quote
from toolbound_grammars.vocabulary import Mask, Vocabulary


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
    def is_near_bound(self) -> bool:
        """Whether the grammar might be about to end or bend a value against the model's will."""
        if not (frame := self.position.frame):
            return False
        if not all(has_room(shape, outer.size + 1) for outer in frame.outwards() for shape in outer.shapes):
            return True
        shapes = frame.candidates() if frame.kind is not Kind.OBJECT else []
        if frame.kind is Kind.STRING:
            return bounds_strings(shapes)
        items = [inner for s in shapes if isinstance(s, Array) for inner in s.item(frame.size).shapes]
        return bounds_numbers(shapes + items)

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
        try:
            position = self.parser.read(self.position, text)
        except ValueError:
            raise self.dead_end() from None
        if not self._matcher.consume_token(token):
            raise Violation("grammar", self._matcher.get_error().partition("\n")[0])
        self._forced = self._forced[1:] if self._forced[:1] == [token] else []
        self._append(token, position)

    def _append(self, token: int, position: Position) -> None:
        self.tokens.append(token)
        self.text += self.vocabulary.pieces[token]
        self.ends.append(len(self.text))
        self.positions.append(position)

    def keep_in_string(self, count: int, token: int) -> bool:
        """Makes all after the first `count` tokens, and `token`, the content of the raw string they stand in.

        No grammar tells a closing tag in a value from the one that ends it, so the matcher is not shown it.
        """
        tokens, addition = [*self.tokens[count:], token], self.text[self.ends[count] :]
        raw_text = self._raw_text(self.positions[count], self.text[: self.ends[count]])
        if raw_text and not raw_text.goes_on_with(addition + self.vocabulary.pieces[token]):
            return False
        self.rewind(self.ends[count])
        for each in tokens:
            self._unmatched.add(len(self.tokens))
            self._append(each, self.position._replace(offset=len(self.text + self.vocabulary.pieces[each])))
        return True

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
        self._pinned, self._forced = self.text[:offset], []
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
