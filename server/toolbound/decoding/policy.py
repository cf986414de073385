"""Decides what happens to a name, key or value that was refused. It needs no model and changes nothing."""

from dataclasses import dataclass

from toolbound.decoding import notes
from toolbound.decoding.respelling import lacks_only_a_time, respelled
from toolbound_grammars import Violation
from toolbound_grammars.bounds import takes_sort_of, takes_strings
from toolbound_grammars.conflicts import Conflict, Subject
from toolbound_grammars.strings import Text

_MOST_DECISIONS = 10
"""For one place in a reply."""
SCHEMA_WORDS = {"type", "description", "enum", "const", "default", "value", "items", "required"}
SCHEMA_WORDS |= {"properties", "additionalProperties", "parameters"}
"""Keys that a model copies from a tool's definition. They say nothing about what their value is for."""
_MOST_STRAY_KEYS = 3
_PROSE_WORDS = 5
_LONGEST_CUT = 128
_CHARACTERS_PER_WORD = 7


@dataclass(frozen=True)
class Respell:
    """The same value in another spelling. `text` is the whole reply with it."""

    text: bytes


@dataclass(frozen=True)
class Retry:
    """Step back, state the rule, and let the model choose freely."""

    note: str


@dataclass(frozen=True)
class Replace:
    """Write `text`, which leaves the made-up value out or has the nearest valid one."""

    text: bytes


@dataclass(frozen=True)
class Choose:
    """Write the option that the model finds likeliest as a whole."""


@dataclass(frozen=True)
class Steer:
    """Write the value under the grammar's mask: on from here, or afresh with another beginning."""

    afresh: bool
    is_prose: bool = False
    """Prose gets no push towards its end, which would chop a sentence."""


@dataclass(frozen=True)
class Answer:
    """Give the call up, tell the model why, and let it answer in text."""

    note: str


@dataclass(frozen=True)
class Fail:
    violation: Violation


Decision = Respell | Retry | Replace | Choose | Steer | Answer | Fail


@dataclass(frozen=True)
class Situation:
    is_given: bool = False
    """Whether what the model wanted comes from the conversation."""
    is_quoted: bool = False
    """Whether it stands there between quotation marks."""
    may_answer: bool = False
    """Whether the reply may be free text."""
    may_tell: bool = True
    """Whether the prompt takes another note."""
    earlier: tuple[Decision, ...] = ()
    """What was decided before at this place."""

    def has_tried(self, kind: type[Decision]) -> bool:
        return any(isinstance(decision, kind) for decision in self.earlier)


def decide(conflict: Conflict, situation: Situation) -> Decision:
    if len(situation.earlier) >= _MOST_DECISIONS:
        return give_up(conflict, situation)
    if conflict.subject is Subject.MISSING_KEY:
        return Replace(conflict.text_with(conflict.options[0]))
    if situation.has_tried(Steer):
        return _steer_again(conflict, situation)  # what the mask produced is not what the model meant
    if (text := respelled(conflict)) is not None and Respell(text) not in situation.earlier:
        return Respell(text)
    if lacks_only_a_time(conflict):
        return Steer(afresh=False)
    if _is_long_prose(conflict) and not situation.is_quoted:
        return _shorten(conflict, situation)
    if conflict.subject is Subject.NAME and situation.may_answer:
        return give_up(conflict, situation)
    if situation.is_given and not is_misplaced(conflict):
        return give_up(conflict, situation)
    if situation.is_given and conflict.subject is Subject.UNKNOWN_KEY:
        return _retry(conflict, situation) or give_up(conflict, situation)  # only the model may move it
    if only_repeats_items(conflict):
        return Replace(conflict.text_with(conflict.nearest[0]))
    return _retry(conflict, situation) or _choose_again(conflict, situation)


def is_misplaced(conflict: Conflict) -> bool:
    """Whether the model has mistaken the shape of the call, so that the value may belong elsewhere in it.

    It may then try again even with a value from the conversation, but that value must still arrive.
    """
    if conflict.subject is Subject.UNKNOWN_KEY:
        return conflict.lacks_a_key or conflict.literal in SCHEMA_WORDS
    return conflict.subject is Subject.VALUE and not takes_sort_of(conflict.shapes, conflict.wanted)


def only_repeats_items(conflict: Conflict) -> bool:
    """Whether the value is a list that is valid without its repeats."""
    is_list = isinstance(conflict.wanted, list) and conflict.violation.path == conflict.path
    return is_list and conflict.violation.keyword == "uniqueItems" and bool(conflict.nearest)


def _is_long_prose(conflict: Conflict) -> bool:
    text = conflict.wanted
    is_too_long = conflict.violation.keyword == "maxLength" and takes_strings(conflict.shapes)
    return is_too_long and isinstance(text, str) and is_prose(text)


def _shorten(conflict: Conflict, situation: Situation) -> Retry | Steer:
    """Models cannot count characters, so each note asks for fewer words."""
    limit = max((shape.most or 0 for shape in conflict.shapes if isinstance(shape, Text)), default=0)
    words = max(1, limit // _CHARACTERS_PER_WORD // 2 ** len(situation.earlier))
    retry = Retry(notes.too_long(conflict.violation, words))
    return (
        retry if situation.may_tell and retry not in situation.earlier else Steer(afresh=True, is_prose=True)
    )


def is_prose(text: str) -> bool:
    """In scripts without spaces, two characters count as a word."""
    return len(text.split()) + sum(character >= "\u2e80" for character in text) // 2 >= _PROSE_WORDS


def give_up(conflict: Conflict, situation: Situation) -> Answer | Fail:
    return Answer(notes.refusal(conflict.violation)) if situation.may_answer else Fail(conflict.violation)


def _retry(conflict: Conflict, situation: Situation) -> Retry | None:
    """A note is of no use for a key that is only repeated, and streamed text cannot be taken back."""
    is_useful = conflict.subject not in (Subject.REPEATED_KEY, Subject.TEXT)
    if is_useful and situation.may_tell and not situation.has_tried(Retry):
        return Retry(notes.retry(conflict))
    return None


def _choose_again(conflict: Conflict, situation: Situation) -> Decision:
    """The last resorts for what the model made up, from the one that invents least."""
    if conflict.subject in (Subject.UNKNOWN_KEY, Subject.REPEATED_KEY):
        text = conflict.without if len(situation.earlier) < _MOST_STRAY_KEYS else conflict.ended_before
        assert text is not None
        return Replace(text)
    texts = [conflict.without, *map(conflict.text_with, conflict.nearest)]
    for text in texts:
        if text is not None and Replace(text) not in situation.earlier:
            return Replace(text)
    if conflict.options and not situation.has_tried(Choose):
        return Choose()
    if conflict.subject is Subject.NAME:
        return give_up(conflict, situation)
    return Steer(afresh=_would_be_cut(conflict))


def _would_be_cut(conflict: Conflict) -> bool:
    """Whether the mask could simply end the string early, as 1234 from 123456."""
    text = conflict.wanted
    if conflict.subject is not Subject.VALUE or not isinstance(text, str):
        return False
    ends = range(1, min(len(text), _LONGEST_CUT))
    return conflict.violation.keyword == "maxLength" or any(conflict.accepts(text[:end]) for end in ends)


def _steer_again(conflict: Conflict, situation: Situation) -> Decision:
    for text in map(conflict.text_with, conflict.nearest):
        if Replace(text) not in situation.earlier:
            return Replace(text)
    return Steer(afresh=True, is_prose=Steer(afresh=True, is_prose=True) in situation.earlier)
