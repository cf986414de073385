"""Questions about a finished value."""

import json

from toolbound_grammars.constraint import Constraint
from toolbound_grammars.errors import TOO_SLOW, Unsatisfiable, Violation
from toolbound_grammars.formats import AnyDraft, JsonFormat, compile_format
from toolbound_grammars.reply import ReplyFormat
from toolbound_grammars.schema import Json, read_schema
from toolbound_grammars.syntax import JSON
from toolbound_grammars.validation import find_violation
from toolbound_grammars.vocabulary import byte_vocabulary


def admits(schema: Json, value: Json) -> bool:
    """Could the decoder write this value? Runs the grammar and the reader's checks over its text.

    The schema has its plain meaning: objects are not closed to unlisted keys. Raises SchemaError for an
    invalid schema.
    """
    try:
        answer = compile_format(AnyDraft(schema))
    except Unsatisfiable:
        return False
    constraint = Constraint(ReplyFormat(answer=answer), byte_vocabulary())
    try:
        for byte in JSON.write(value).encode():
            if not constraint.allows(byte):
                return False
            constraint.accept(byte)
        constraint.parser.finish(constraint.position, constraint.text)
    except (Violation, UnicodeEncodeError):
        return False
    return constraint.may_end


def validate(schema: Json, value: Json) -> None:
    """Raises Violation unless the value meets the whole schema, and SchemaError for an invalid schema."""
    if violation := find_violation([read_schema(schema)], value):
        raise violation


def validate_text(json_format: JsonFormat, text: str, tool: str | None) -> None:
    """The third layer: judges what the client will get, with no help from the grammar or the reader."""
    try:
        violation = find_violation([json_format.schema], json.loads(text))
    except TimeoutError:
        violation = Violation("timeout", TOO_SLOW)
    if violation:
        violation.tool = tool
        raise violation
