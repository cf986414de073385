"""Works out what a refused token was about, from the text that the model writes after it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from toolbound_grammars import reader
from toolbound_grammars.bounds import constants, has_room, nearest, takes_sort_of, takes_strings
from toolbound_grammars.conflicts import Conflict, Mended, Slip, Subject
from toolbound_grammars.constraint import Constraint, Refusal
from toolbound_grammars.errors import TOO_SLOW, Violation
from toolbound_grammars.formats import TextFormat
from toolbound_grammars.loose import Heard, LooseReader, Malformed, Reading, escaped, scalar
from toolbound_grammars.parser import Phase
from toolbound_grammars.reader import Frame, Kind
from toolbound_grammars.reply import Callee
from toolbound_grammars.schema import NOTHING, Json, identity, pointer_step
from toolbound_grammars.shapes import Array, Object
from toolbound_grammars.syntax import to_json

Finding = Conflict | Mended | Slip

# Keys under which a model may nest the whole object, copying the schema or the call's frame.
_WRAPPERS = ("properties", "parameters", "arguments")
_VALUE_START = re.compile(rb"""["'\[{]|[-+.]?(?:\d|\Z)|-\.""")
_SENTENCE_GOES_ON = re.compile(rb"[.,;:!]?\s+[^\s\d]")
_NOTHING_MORE = re.compile(rb"[.,;:!]?\s*\Z")


def diagnose(
    constraint: Constraint, refusal: Refusal, loose: LooseReader, was_tried: Callable[[bytes], bool]
) -> Finding:
    """`loose` holds the whole reply as the model would have it. Raises Unfinished if more of it is needed.

    `was_tried` says whether a mended text was written before, and so was not the cure.
    """
    try:
        finding = _Diagnosis(constraint, refusal, loose, was_tried).finding()
        return Slip() if isinstance(finding, Mended) and was_tried(finding.text) else finding
    except Malformed:
        return Slip()


class _Diagnosis:
    def __init__(
        self, constraint: Constraint, refusal: Refusal, loose: LooseReader, was_tried: Callable[[bytes], bool]
    ) -> None:
        self._reply, self._parser = constraint.reply, constraint.parser
        self._refusal, self._position = refusal, refusal.position
        self._loose, self._text = loose, loose.text
        self._was_tried = was_tried

    def finding(self) -> Finding:
        position, frame = self._position, self._position.frame
        if frame is None:
            if position.phase is Phase.TEXT and isinstance(self._reply.answer, TextFormat):
                return self._in_text(self._reply.answer)
            return self._in_name()
        if frame.kind is Kind.KEY:
            assert frame.parent
            return self._between_members(frame.parent)
        if frame.kind is Kind.AWAITED:
            if frame.parent and frame.parent.kind is Kind.ARRAY:
                return self._between_items(frame.parent)
            return self._before_value(frame)
        if frame.kind in (Kind.STRING, Kind.BARE):
            return self._in_scalar(frame)
        if frame.last and self._goes_on(frame.last, frame.mark):
            return self._in_scalar(frame.last)
        return self._in_container(frame)

    def _in_container(self, frame: Frame) -> Finding:
        return self._between_items(frame) if frame.kind is Kind.ARRAY else self._between_members(frame)

    def _in_name(self) -> Finding:
        offset, names = self._refusal.offset, self._reply.by_name
        span = self._parser.name_span(self._position, self._text)
        if span is None or offset < span[0]:
            return Slip()
        start, end = span
        if end == len(self._text):
            self._loose.need_more()
        name = self._text[start:end].decode(errors="replace")
        if name in names:
            return self._after_name(names[name], end)
        if self._reply.has_one_name:
            return Slip()
        violation = Violation("name", f"there is no tool named {name!r}")
        around = self._text[:start], self._text[end:]
        return Conflict(Subject.NAME, violation, "", name, name, *around, str, names.__contains__, [*names])

    def _after_name(self, callee: Callee, end: int) -> Finding:
        """Where no markup ends a name, the parser enters the arguments only after their first tag."""
        dialect = self._reply.dialect
        if not dialect or dialect.name_close or dialect.syntax.open:
            return Slip()
        self._position = self._parser.arguments_start(self._position, callee, end)
        assert self._position.frame
        frame, _ = reader.read(self._position.frame, self._text[:end], end)
        assert isinstance(frame, Frame)
        return self._between_members(frame)

    def _in_text(self, text_format: TextFormat) -> Finding:
        start, offset = len(self._reply.answer_open.encode()), self._refusal.offset
        if text_format.admits(self._text[start:offset]) and offset > start:
            if _SENTENCE_GOES_ON.match(self._text, offset):
                return Slip()
            if _NOTHING_MORE.match(self._text, offset):
                self._loose.need_more()
                return Slip()
        self._loose.need_more()
        wanted = self._text[start:].decode(errors="replace")
        sent = self._text[start : self._position.content_end]

        def accepts(value: Json) -> bool:
            return (
                isinstance(value, str)
                and value.encode().startswith(sent)
                and text_format.admits(value.encode())
            )

        return Conflict(
            Subject.TEXT,
            Violation(text_format.keyword, f"{wanted!r:.200} is not of the required form"),
            "",
            wanted,
            None if self._loose.is_cut else wanted,
            self._text[:start],
            b"",
            str,
            accepts,
            text_format.choices,
            is_whole=not self._loose.is_cut,
        )

    def _before_value(self, frame: Frame) -> Finding:
        if frame.parent is None and frame.syntax.inner:
            return Slip()
        if not frame.syntax.others.close:
            start = self._loose.skip_blanks(frame.lead)
            if frame.lead < start < len(self._text):
                return Mended(self._text[: frame.lead] + self._text[start:])
        for quote in frame.syntax.strings:
            # A tag that opens a string may have been spelled out where the grammar wants its token.
            end = self._loose.after(quote.open, frame.lead) if quote.open[1:] else None
            if end and self._refusal.offset < end and not self._was_tried(self._text):
                return Mended(self._text)
        return self._whole_value(frame) if frame.parent else self._before_root(frame)

    def _before_root(self, frame: Frame) -> Finding:
        """A model that begins with a sentence, or with quotes around the object, has not begun the value."""
        start, shapes = frame.lead, frame.candidates()
        is_container = all(isinstance(shape, Array | Object) for shape in shapes)
        if is_container and self._loose.after('"{', start):
            return Mended(self._text[:start] + b"{")
        if not _VALUE_START.match(self._text, start):
            return Slip()
        if is_container and (self._position.callee or self._text[start : start + 1] not in (b"[", b"{")):
            return Slip()
        return self._whole_value(frame)

    def _goes_on(self, last: Frame, end: int) -> bool:
        """Whether a value that seemed over is not, as in `1,250` or `"a "quoted" word"`."""
        if last.kind is Kind.STRING and last.quote.escapes:
            self._loose.skip_blanks(end)
            return self._loose.string_end(last.quote, last.mark)[0] >= end
        return last.kind is Kind.BARE and not last.syntax.others.close and self._read(last).end > end

    def _in_scalar(self, frame: Frame) -> Finding:
        if frame.kind is Kind.STRING and frame.quote.escapes:
            end = self._loose.string_end(frame.quote, frame.mark)[0]
            content = self._text[frame.mark : end]
            if (mended := escaped(content, frame.quote)) != content:
                return Mended(self._text[: frame.mark] + mended + self._text[end:])
        reading = self._read(frame)
        is_repeated = reader.is_repeated(frame, reading.value)
        if is_repeated or reading.end > self._refusal.offset or self._fault(frame, reading.value):
            return self._value_conflict(frame, reading)
        # The value is as it should be, and what follows it was refused.
        if frame.parent is None:
            return Slip()
        is_open = (
            frame.kind is Kind.STRING and reading.end == self._loose.string_end(frame.quote, frame.mark)[0]
        )
        if is_open or frame.syntax.others.close:
            return Mended(self._conflict(frame, reading).text_with(reading.value))
        try:
            container = reader.close(frame, reading.value, reading.end)
        except Violation:
            return self._whole_value(frame.parent)
        assert isinstance(container, Frame)
        return self._in_container(container)

    def _between_items(self, array: Frame) -> Finding:
        at = self._loose.skip_comma(array.mark)
        if (end := self._loose.after_closer(array.syntax, at)) is not None:
            if self._fault(array, [item for _, item in reader.members(array)]):
                return self._whole_value(array)
            return Mended(self._text[: array.mark] + b"]" + self._text[end:])
        try:
            item = reader.next_item(array)
        except Violation:
            return self._whole_value(array)
        gap, usual = self._text[array.mark : at], array.syntax.comma.encode() if array.size else b""
        if array.size and b"," not in gap and not _VALUE_START.match(self._text, at):
            return Slip()
        if gap != usual:
            return Mended(self._text[: array.mark] + usual + self._text[at:])
        return self._whole_value(array if self._refusal.offset < at else item)

    def _between_members(self, frame: Frame) -> Finding:
        loose, syntax = self._loose, frame.syntax
        at = loose.skip_blanks(frame.mark)
        if frame.owed:
            at = loose.after(frame.owed.strip(), at) or at
        at = loose.skip_comma(at)
        if (end := loose.after_closer(syntax, at)) is not None:
            return self._at_close(frame, end)
        key = loose.key(syntax, at)
        if loose.is_cut and key.end == len(self._text) and not key.value:
            return Slip()
        name, rest = key.value, self._text[key.end :]
        if not self._takes_key(frame, name):
            is_wrapper = frame.parent is None and name in _WRAPPERS and loose.after("{", key.end)
            name, rest = self._first_key(frame, key.end) if is_wrapper else None, b""
        if name is None:
            return self._stray_member(frame, key)
        with_key = self._up_to_key(frame) + syntax.keys[0].write(name).encode()
        through_key = with_key.rstrip()
        is_key_refused = self._text.startswith(through_key) and self._refusal.offset < len(through_key)
        if is_key_refused and self._was_tried(with_key + rest):
            return self._stray_member(frame, key)  # the grammar knows that no value can follow it
        return Mended(with_key + rest)

    def _first_key(self, frame: Frame, start: int) -> str | None:
        """The first key of the object at `start`, if it is one that `frame` takes."""
        with suppress(Malformed):
            key: str = self._loose.key(frame.syntax.nested, self._loose.skip_blanks(start + 1)).value
            return key if self._takes_key(frame, key) else None
        return None

    def _closed(self, frame: Frame) -> bytes:
        return self._text[: frame.mark] + (frame.owed + frame.syntax.close).encode()

    def _up_to_key(self, frame: Frame) -> bytes:
        return self._text[: frame.mark] + (frame.owed + frame.syntax.comma if frame.size else "").encode()

    def _at_close(self, frame: Frame, end: int) -> Finding:
        if missing := _missing_keys(frame):
            path = frame.path + pointer_step(missing[0])
            violation = Violation("required", f"{missing[0]!r} is missing", path, tool=self._position.tool)
            spell, accepts = frame.syntax.keys[0].write, missing.__contains__
            before = self._up_to_key(frame)
            return Conflict(
                Subject.MISSING_KEY, violation, path, None, None, before, b"", spell, accepts, missing
            )
        members = dict(reader.members(frame))
        if self._fault(frame, members):
            return self._value_conflict(frame, Reading(members, None, self._past_tag(frame, end)))
        return Mended(self._closed(frame) + self._text[end:])

    @staticmethod
    def _takes_key(frame: Frame, key: str) -> bool:
        def takes(shape: Object) -> bool:
            spare = shape.most is None or len(frame.seen | {key, *shape.required}) <= shape.most
            place = shape.members.get(key)
            is_known = (
                shape.admits_unlisted(key) if place is None else NOTHING not in place.schemas and place.shapes
            )
            return spare and bool(is_known)

        with suppress(TimeoutError):
            return key not in frame.seen and any(map(takes, _objects(frame)))
        return False

    def _stray_member(self, frame: Frame, key: Reading) -> Finding:
        """A key that is unknown, repeated or one too many."""
        try:
            value, _, end = self._loose.value(frame.syntax, key.end)
        except Malformed:
            value, end = None, len(self._text)
        subject, name = Subject.UNKNOWN_KEY, key.value
        keyword, message = "additionalProperties", f"there is no property {name!r}"
        if name in frame.seen:
            subject, keyword, message = Subject.REPEATED_KEY, "properties", f"{name!r} is repeated"
        elif not any(has_room(shape, frame.size) for shape in frame.shapes):
            keyword, message = "maxProperties", f"at most {frame.size} properties are allowed"
        path, accepts = frame.path + pointer_step(name), partial(self._takes_key, frame)
        listed = dict.fromkeys(each for shape in _objects(frame) for each in shape.members)
        without = self._without(frame, name, end)
        if name in frame.seen and identity(dict(reader.members(frame))[name]) == identity(value):
            return Mended(without)
        return Conflict(
            subject,
            Violation(keyword, message, path, tool=self._position.tool),
            frame.path,
            value,
            name,
            self._up_to_key(frame),
            self._text[key.end :],
            frame.syntax.keys[0].write,
            accepts,
            [each for each in listed if each not in frame.seen],
            without=without,
            ended_before=self._closed(frame),
            listed_keys=[*listed],
            lacks_a_key=bool(_missing_keys(frame)),
        )

    def _without(self, frame: Frame, key: str, end: int) -> bytes:
        """The text without a member that ends at `end`.

        It goes on through the next key, or the model would only write the same member again.
        """
        loose, syntax = self._loose, frame.syntax
        with suppress(Malformed):
            at = loose.skip_comma(end)
            if loose.after_closer(syntax, at) is None:
                following = loose.key(syntax, at)
                if following.value not in frame.seen | {key} and not loose.is_cut:
                    written = syntax.keys[0].write(following.value).encode()
                    return self._up_to_key(frame) + written + self._text[following.end :]
        return self._closed(frame)

    def _whole_value(self, frame: Frame) -> Finding:
        return self._value_conflict(frame, self._read(frame))

    def _read(self, frame: Frame) -> Reading:
        loose, parent = self._loose, frame.parent
        if frame.kind is Kind.ARRAY:
            reading = loose.container(frame.syntax, frame.start)
            return reading._replace(end=self._past_tag(frame, reading.end))
        if parent is None:
            reading = loose.value(frame.syntax, frame.lead, None)
        elif parent.kind is Kind.ARRAY:
            reading = loose.value(parent.syntax, loose.skip_comma(frame.lead), list)
        else:
            reading = loose.value(parent.syntax, frame.lead)
        return reading._replace(value=self._understood(frame, reading))

    def _past_tag(self, frame: Frame, end: int) -> int:
        """Between tags, a container's closing tag is part of it."""
        if not (frame.parent and (tag := frame.parent.syntax.others.close.strip())):
            return end
        return self._loose.after(tag, self._loose.skip_blanks(end)) or end

    def _understood(self, frame: Frame, reading: Reading) -> Json:
        """What a string stands for where it cannot be a string: `"250"` is 250."""
        text, shapes = reading.value, frame.candidates()
        is_tagged = frame.syntax.others.close
        if not isinstance(text, str) or (
            takes_strings(shapes) and not (is_tagged and self._fault(frame, text))
        ):
            return text
        text = text.strip()
        if text.startswith(("[", "{")) and any(isinstance(shape, Array | Object) for shape in shapes):
            inner = LooseReader(text.encode(), Heard.ALL)
            found = inner.container(frame.syntax.nested, 0)
            return found.value if found.end == len(inner.text) and not inner.is_cut else reading.value
        other = scalar(text)
        fault = self._fault(frame, other)
        return (
            reading.value
            if other is text or (takes_strings(shapes) and fault and fault.keyword == "type")
            else other
        )

    def _fault(self, frame: Frame, value: Json) -> Violation | None:
        callee = self._position.callee
        try:
            fault = reader.fault(frame, value)
        except TimeoutError:
            fault = frame.violation("timeout", TOO_SLOW)
        is_raw_input = callee and frame.parent and isinstance(value, str)
        if not fault and is_raw_input and callee and callee.text and not callee.text.admits(value.encode()):
            fault = frame.violation(callee.text.keyword, f"{value!r:.200} is not of the required form")
        return fault

    def _value_conflict(self, frame: Frame, reading: Reading) -> Finding:
        parent, value = frame.parent, reading.value
        if parent and reader.is_repeated(frame, value) and not reader.lacks_items(parent):
            return self._whole_value(parent)  # the list can do without the repeat
        conflict = self._conflict(frame, reading)
        is_container = isinstance(value, list | dict) and takes_sort_of(conflict.shapes, value)
        is_quoted = is_container and frame.kind is Kind.AWAITED and conflict.is_whole
        if is_quoted and not self._was_tried(text := conflict.text_with(value)):
            return Mended(text)  # its members are then judged one by one
        if (
            parent
            and conflict.is_whole
            and any(parent.key not in shape.required for shape in _objects(parent))
        ):
            seen = parent.seen - {parent.key}
            conflict = replace(
                conflict, without=self._without(parent._replace(seen=seen), parent.key, reading.end)
            )
        with suppress(TimeoutError):
            conflict = replace(conflict, nearest=nearest(frame.places, value))
        return conflict

    def _conflict(self, frame: Frame, reading: Reading) -> Conflict:
        parent, before = frame.parent, self._text[: frame.lead]
        spell: Callable[[Json], str] = parent.syntax.member if parent else frame.syntax.write
        if parent and parent.kind is Kind.ARRAY and parent.size:
            before += parent.syntax.comma.encode()
        is_whole = not self._loose.is_cut
        fault = self._fault(frame, reading.value) or self._refusal.violation
        if not fault and reader.is_repeated(frame, reading.value):
            fault = frame.violation("uniqueItems", f"{to_json(reading.value):.80} is already in the list")
        fault = fault or frame.violation("grammar", f"{to_json(reading.value):.200} cannot be written here")
        return Conflict(
            Subject.VALUE,
            replace(fault, tool=self._position.tool),
            frame.path,
            reading.value,
            reading.literal if is_whole else None,
            before,
            self._text[reading.end :] if is_whole else b"",
            spell,
            lambda value: self._fault(frame, value) is None and not reader.is_repeated(frame, value),
            [each for each in constants(frame.candidates()) if not reader.is_repeated(frame, each)],
            frame.candidates(),
            is_whole,
            is_item=bool(parent and parent.kind is Kind.ARRAY),
        )


def _objects(frame: Frame) -> list[Object]:
    return [shape for shape in frame.shapes if isinstance(shape, Object)]


def _missing_keys(frame: Frame) -> list[str]:
    """Of the alternative that lacks the fewest."""
    lacking = ([key for key in shape.required if key not in frame.seen] for shape in _objects(frame))
    return min(lacking, key=len, default=[])
