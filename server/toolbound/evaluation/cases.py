"""What a case is, and whether a reply to it is right."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ValidationError, model_validator

from toolbound.api.wire import listed
from toolbound.errors import SetupError

Json = Any
Accepted = dict[str, Annotated[list[Json], BeforeValidator(listed)]]
MAY_BE_ABSENT = ""


class Call(NamedTuple):
    name: str
    arguments: Json
    """None if they are not JSON."""


class Case(BaseModel):
    id: str | int = ""
    category: str = ""
    question: str = ""
    messages: list[Json] = []
    tools: list[Json] = []
    tool: Annotated[list[str] | None, BeforeValidator(listed)] = None
    """Tools of which the first call must use one, with any arguments."""
    answers: list[dict[str, Accepted]] | None = None
    """The calls, in any order, each as its tool and the accepted values of each argument."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.question) == bool(self.messages):
            raise ValueError("a case needs either `question` or `messages`")
        if (self.tool is None) == (self.answers is None):
            raise ValueError("a case needs either `tool` or `answers`")
        self.messages = self.messages or [{"role": "user", "content": self.question}]
        return self

    @property
    def expected_names(self) -> list[str]:
        return (
            self.tool[:1]
            if self.tool is not None
            else [name for answer in self.answers or () for name in answer]
        )

    def has_right_tools(self, calls: Sequence[Call]) -> bool:
        if self.tool:
            return bool(calls) and calls[0].name in self.tool
        return sorted(call.name for call in calls) == sorted(self.expected_names)

    def is_right(self, calls: Sequence[Call]) -> bool:
        return self.has_right_tools(calls) and (self.answers is None or _pair_up(calls, self.answers))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                cases.append(Case.model_validate_json(line))
                cases[-1].id = cases[-1].id or f"line {number}"
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{part}: " for part in first["loc"][:1])
            raise SetupError(
                f"{path}, line {number}: {where}{first['msg'].removeprefix('Value error, ')}"
            ) from None
    if not cases:
        raise SetupError(f"{path} holds no cases. Write one JSON object on each line.")
    return cases


def _pair_up(calls: Sequence[Call], answers: list[dict[str, Accepted]]) -> bool:
    """Whether each call can have an answer of its own, by augmenting paths."""
    owners: dict[int, Call] = {}

    def place(call: Call, tried: set[int]) -> bool:
        for index, answer in enumerate(answers):
            if (
                index not in tried
                and call.name in answer
                and _has_accepted(call.arguments, answer[call.name])
            ):
                tried.add(index)
                if index not in owners or place(owners[index], tried):
                    owners[index] = call
                    return True
        return False

    return all(place(call, set()) for call in calls)


def _has_accepted(arguments: Json, accepted: Accepted) -> bool:
    if not isinstance(arguments, dict):
        return False
    missing = (key for key in accepted if key not in arguments and MAY_BE_ABSENT not in accepted[key])
    wrong = (
        key
        for key, value in arguments.items()
        if not any(_is_like(value, each) for each in accepted.get(key, ()))
    )
    return next(missing, None) is None and next(wrong, None) is None


def _is_like(value: Json, accepted: Json) -> bool:
    match accepted:
        case dict():
            return _has_accepted(value, {key: listed(each) for key, each in accepted.items()})
        case list():
            return (
                isinstance(value, list)
                and len(value) == len(accepted)
                and all(map(_is_like, value, accepted))
            )
        case str():
            return isinstance(value, str) and _bare(value) == _bare(accepted)
    return bool(value == accepted) and isinstance(value, bool) == isinstance(accepted, bool)


def _bare(text: str) -> str:
    """Without letter case, blanks and the punctuation that the Berkeley leaderboard also ignores."""
    return re.sub(r"[-\s,./_*^]", "", text.casefold()).replace('"', "'")
