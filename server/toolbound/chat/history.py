"""Puts a conversation into the shape that a chat template accepts, with nothing lost."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby, takewhile

from toolbound.chat.probe import Habits, with_reasoning
from toolbound.chat.request import Message, RequestError, ToolCall
from toolbound.chat.template import Json
from toolbound_grammars import Dialect
from toolbound_grammars.reply import TEXT_INPUT
from toolbound_grammars.schema import identity
from toolbound_grammars.syntax import to_json

MALFORMED = "malformed"
"""The key under which the model is shown an earlier call's arguments that are no JSON object."""
_RESULT = "{name} returned:\n{result}"
_AFTER_RESULTS = (
    "Using this result, write a plain-text reply for the user. "
    "Call again only for a step that the user asked for."
)
_SAID_BEFORE = "(Before this call you said: {text})\n{result}"
_FILLER = "..."  # for a turn that a template insists on


def just_answered(messages: Sequence[Message]) -> set[tuple[str, Hashable]]:
    """The names and arguments of the calls whose results end the conversation."""
    ids = {result.call_id for result in takewhile(lambda m: m.role == "tool", reversed(messages))}
    return {signature(call) for message in messages for call in message.calls if call.id in ids}


def signature(call: ToolCall) -> tuple[str, Hashable]:
    return call.name, identity(arguments_of(call))


def arguments_of(call: ToolCall) -> dict[str, Json]:
    if call.is_raw:
        return {TEXT_INPUT: call.arguments}
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        arguments = call.arguments
    # Another server let it through; refusing would end the conversation for good.
    return arguments if isinstance(arguments, dict) else {MALFORMED: arguments} if arguments else {}


def with_own_ids(messages: Sequence[Message], dialect: Dialect) -> Iterator[Message]:
    """Templates are fussy about ids, and most show none, so results are put in the order of their calls."""
    numbers = count()
    own: dict[str, list[tuple[int, str]]] = {}
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        results = []
        for message in group:
            if are_results:
                if not (waiting := own.get(message.call_id)):
                    raise RequestError(
                        f"A tool result answers {message.call_id!r}, but no earlier call has that id.",
                        "messages",
                    )
                # Some clients give all the calls of a turn one id.
                number, key = waiting.pop(0) if waiting[1:] else waiting[0]
                results.append((number, replace(message, call_id=key)))
            elif message.calls:
                own |= {call.id: [] for call in message.calls}
                calls = []
                for call, number in zip(message.calls, numbers, strict=False):
                    calls.append(replace(call, id=dialect.call_id(call.name, number)))
                    own[call.id].append((number, calls[-1].id))
                yield replace(message, calls=tuple(calls))
            elif message.text or message.reasoning or message.role != "assistant":
                yield message
        yield from (result for _, result in sorted(results, key=lambda each: each[0]))


def as_text(messages: Sequence[Message], dialect: Dialect, habits: Habits, allows_text: bool) -> list[Json]:
    """For a template that cannot write calls: they and their results become the text of messages.

    `allows_text` says whether the reply may be free text, as opposed to a required call or a format.
    """
    turns, names, messages = [], _names(messages), list(_merged(messages, habits))
    for index, message in enumerate(messages):
        if message.calls:
            calls = dialect.write((call.name, to_json(arguments_of(call))) for call in message.calls)
            turns.append(
                replace(message, text=f"{message.text}\n{calls}" if message.text else calls, calls=())
            )
        elif message.role == "tool":
            turns.append(Message("user", _RESULT.format(name=names[message.call_id], result=message.text)))
            if allows_text and all(
                following.role == "assistant" for following in messages[index + 1 : index + 2]
            ):
                turns.append(Message("user", _AFTER_RESULTS))
        else:
            turns.append(message)
    return [_shaped(turn, names, habits) for turn in _alternating(_merged(turns, habits), habits)]


def native(messages: Sequence[Message], habits: Habits) -> list[Json]:
    turns, names = list(_merged(messages, habits)), _names(messages)
    if habits.dialect.between is None:
        turns = list(_one_call_each(turns))
    if habits.text_beside_calls != "kept":
        turns = list(_with_text_moved(turns, habits))
    return [_shaped(turn, names, habits) for turn in _alternating(turns, habits)]


def _names(messages: Sequence[Message]) -> dict[str, str]:
    return {call.id: call.name for message in messages for call in message.calls}


def _merged(messages: Sequence[Message], habits: Habits) -> Iterator[Message]:
    """Templates refuse or drop a late system message, and some insist that roles alternate."""
    leading = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    turns = [
        replace(message, role="user")
        if message.role == "system" and (i >= leading or not habits.has_system_role)
        else message
        for i, message in enumerate(messages)
    ]
    for role, group in groupby(turns, lambda turn: turn.role):
        run = list(group)
        if role == "tool":
            yield from run
        else:
            yield Message(
                role,
                "\n\n".join(turn.text for turn in run if turn.text),
                tuple(call for turn in run for call in turn.calls),
                reasoning="\n\n".join(turn.reasoning for turn in run if turn.reasoning),
            )


def _alternating(turns: Iterable[Message], habits: Habits) -> Iterator[Message]:
    before = "system"
    for turn in turns:
        if turn.role == "assistant" and before == "system":
            yield Message("user", _FILLER)
        elif turn.role == "user" and before == "tool" and not habits.takes_user_after_result:
            yield Message("assistant", _FILLER)
        before = turn.role
        yield turn


def _one_call_each(turns: list[Message]) -> Iterator[Message]:
    results: dict[str, list[Message]] = {}
    for turn in turns:
        results.setdefault(turn.call_id, []).append(turn)
    for turn in turns:
        for index, call in enumerate(turn.calls):
            yield Message("assistant", "", (call,)) if index else replace(turn, calls=(call,))
            yield from results.get(call.id, ())
        if not turn.calls and turn.role != "tool":
            yield turn


def _with_text_moved(turns: list[Message], habits: Habits) -> Iterator[Message]:
    """Some templates drop the text beside calls. It gets a turn of its own, or else heads the result."""
    said = ""
    for turn in turns:
        if turn.calls and turn.text:
            if habits.text_beside_calls == "apart":
                yield Message("assistant", turn.text)
            else:
                said = turn.text
            turn = replace(turn, text="")
        elif said:
            turn, said = replace(turn, text=_SAID_BEFORE.format(text=said, result=turn.text)), ""
        yield turn


def _shaped(message: Message, names: dict[str, str], habits: Habits) -> Json:
    shaped: Json = {"role": message.role, "content": message.text}
    if message.calls:
        shaped["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_of(call)},
            }
            for call in message.calls
        ]
    if message.role == "tool":
        shaped |= {"tool_call_id": message.call_id, "name": names[message.call_id]}
    if message.reasoning and habits.reasoning and habits.reasoning.field:
        shaped = with_reasoning(shaped, message.reasoning, habits.reasoning.field)
    return shaped
