"""What a model meant where the constraint refused it, and every way to write on from there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from toolbound_grammars.errors import Violation
from toolbound_grammars.schema import Json
from toolbound_grammars.shapes import Shape


class Subject(Enum):
    NAME = auto()
    """Of a tool that is not on offer."""
    UNKNOWN_KEY = auto()
    REPEATED_KEY = auto()
    MISSING_KEY = auto()
    VALUE = auto()
    TEXT = auto()
    """An answer under a regex, a choice or a grammar."""


@dataclass(frozen=True)
class Conflict:
    """A name, key or value that the constraint does not take as it was written."""

    subject: Subject
    violation: Violation
    """With the tool, and the path of what is at fault."""
    path: str
    """Of what the methods replace, which may enclose the fault."""
    wanted: Json
    """The name or the value; for a key, the value that it was given."""
    literal: str | None
    """The name, the key or a scalar as it was written; None if that was not heard to its end."""
    before: bytes
    after: bytes
    """The reply's text around it."""
    spell: Callable[[Json], str]
    accepts: Callable[[Json], bool]
    """Whether another name, key or value may stand in its place."""
    options: Sequence[Json] = ()
    """Those that the schema lists."""
    shapes: Sequence[Shape] = ()
    is_whole: bool = True
    is_item: bool = False
    """Whether it stands in a list."""
    without: bytes | None = None
    """The reply's text with this member left out, if the schema can do without it."""
    ended_before: bytes | None = None
    """For a key, the reply's text with the object closed before it."""
    lacks_a_key: bool = False
    """For a key, whether its object has yet to get one that is required."""
    listed_keys: Sequence[str] = ()
    """For a key, all that its object lists."""
    nearest: Sequence[Json] = ()
    """A valid value close to the wanted one, if there is an obvious one."""

    def text_with(self, replacement: Json) -> bytes:
        return self.before + self.spell(replacement).encode() + self.after


@dataclass(frozen=True)
class Mended:
    """The reply's text with a slip of blanks, commas or escapes put right. It says the same."""

    text: bytes


@dataclass(frozen=True)
class Slip:
    """The refused token says nothing, so any allowed one may take its place."""
