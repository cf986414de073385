"""What the four protocols' requests have in common. Unknown fields are ignored."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from outlines.types import CFG, Regex, at_least
from outlines.types.dsl import Term
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from toolbound.api.errors import ApiError
from toolbound.chat.request import MOST_MESSAGES, MOST_TOOLS, Request, RequestError, check_count
from toolbound.engine.sampler import Sampling

MOST_CHOICES = 128
MOST_VALUES = 500_000
DEEPEST_JSON = 200  # pydantic's parser stops there
_LONGEST_LISTS = dict.fromkeys(["messages", "input", "contents"], MOST_MESSAGES) | {"tools": MOST_TOOLS}
ANY_OBJECT: dict[str, Any] = {"type": "object"}
NO_PARAMETERS: dict[str, Any] = ANY_OBJECT | {"properties": {}}
FAILED = "Error: {}"


class Wire(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def not_text(kind: object, is_result: bool = False) -> str:
    """A tool's result gets a note in its place, so that the agent's loop survives."""
    if not is_result:
        raise RequestError(
            f"A part of type {kind!r:.60} cannot be served; this server reads text only.", "messages"
        )
    return f"[A part of type {kind} was left out of this result: the model reads text only.]"


class Part(Wire):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": each} if isinstance(each, str) else each for each in listed(content)]


AsParts = BeforeValidator(_as_parts)
Content = Annotated[list[Part], AsParts]
Stops = Annotated[list[Annotated[str, Field(max_length=1000)]], BeforeValidator(listed), Field(max_length=64)]
JsonText = Annotated[
    str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, dict) else value)
]


def text_of(parts: Iterable[Part], is_result: bool = False) -> str:
    texts = ((part.refusal if part.text is None else part.text, part.type) for part in parts)
    return "\n".join(not_text(kind, is_result) if text is None else text for text, kind in texts)


class Grammar(Wire):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str | None = None


def raw_input(kind: Literal["text", "grammar"], grammar: Grammar) -> Term:
    """What a custom tool takes."""
    if kind == "text":
        return at_least(0, Regex(r"[\s\S]"))
    if grammar.definition is None:
        raise RequestError("A custom tool's format of type 'grammar' needs a grammar definition.", "tools")
    return (CFG if grammar.syntax == "lark" else Regex)(grammar.definition)


class SamplingFields(Wire):
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    repetition_penalty: float | None = Field(
        default=None, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    seed: int | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}

    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include=set(Sampling.__dataclass_fields__), exclude_unset=True)


class Extension(Wire):
    catalogue: bool | None = None
    trace: bool = False


class Body(Wire):
    """A whole request."""

    REFUSED: ClassVar[Mapping[str, str]] = {}
    """Fields that would change what the reply means, and that nothing here honours; each with advice."""

    model: str = ""
    stream: bool = False
    toolbound: Extension = Extension()
    chat_template_kwargs: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _nothing_refused(cls, data: Any) -> Any:
        for name, advice in cls.REFUSED.items():
            if isinstance(data, dict) and data.get(name) is not None and data[name] is not False:
                raise RequestError(f"`{name}` is not supported: {advice}.", name)
        # Before the items are validated, which would take seconds.
        for name, most in _LONGEST_LISTS.items():
            if isinstance(data, dict) and isinstance(data.get(name), list):
                check_count(name, len(data[name]), most)
        return data

    @classmethod
    def parse(cls, body: bytes) -> Self:
        if sum(map(body.count, (b",", b"[", b"{"))) > MOST_VALUES:
            raise ApiError(413, f"The request holds more than {MOST_VALUES} commas and opening brackets.")
        try:
            return cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            first = error.errors(include_input=False, include_url=False)[0]
            field = ".".join(map(str, first["loc"]))[:200] or None
            cause = first["msg"].removeprefix("Value error, ")
            cause = cause.replace("recursion limit exceeded", f"nested more than {DEEPEST_JSON} deep")
            raise RequestError(f"{field or 'The request body'}: {cause}", field) from None

    @property
    def choices(self) -> int:
        return 1

    def request(self) -> Request:
        raise NotImplementedError
