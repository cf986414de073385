"""The record of the places where something else was sent than the model first wanted."""

import json
from collections.abc import Sequence
from dataclasses import replace

from toolbound.chat.events import ABSENT, Adjustment
from toolbound.chat.history import arguments_of
from toolbound.chat.request import ToolCall
from toolbound_grammars.conflicts import Conflict, Subject
from toolbound_grammars.schema import Json, identity


def described(conflict: Conflict, call: int) -> Adjustment:
    """`call` is the number of calls that the reply has finished."""
    violation, subject = conflict.violation, conflict.subject
    path = conflict.path if subject is Subject.VALUE else violation.path
    wanted = ABSENT if subject is Subject.MISSING_KEY else conflict.wanted
    is_in_call = violation.tool is not None or subject is Subject.NAME
    return Adjustment(violation.tool, call if is_in_call else None, path, violation.keyword, wanted)


def with_what_was_sent(
    adjustments: Sequence[Adjustment], calls: Sequence[ToolCall], answer: str | None, is_json: bool
) -> tuple[Adjustment, ...]:
    """The first at each place, for the calls and the answer that the client got."""
    found: dict[tuple[int | None, str, bool], Adjustment] = {}
    for each in adjustments:
        if each.call is not None and each.call < len(calls):
            call = calls[each.call]
            sent = call.name if each.keyword == "name" else _at(arguments_of(call), each.path)
            each = replace(each, tool=call.name, sent=sent)
        elif each.call is None and answer is not None:
            each = replace(each, sent=_at(json.loads(answer), each.path) if is_json else answer)
        else:
            continue
        found.setdefault((each.call, each.path, each.keyword == "name"), each)
    return tuple(each for each in found.values() if identity(each.wanted) != identity(each.sent))


def _at(value: Json, pointer: str) -> Json:
    for step in pointer.split("/")[1:]:
        members = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
        key = step.replace("~1", "/").replace("~0", "~")
        value = members.get(key, ABSENT) if isinstance(members, dict) else ABSENT
    return value
