"""A Chat Completions request, and how it becomes ours. Unknown fields are ignored."""

import json
from typing import Annotated, Any, Literal, Self

from outlines.types import CFG, Choice, Regex, at_least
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

from toolbound.chat.request import (
    Effort,
    Message,
    Request,
    RequestError,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
)
from toolbound.engine.sampler import Sampling
from toolbound_grammars import AnyDraft

MOST_CHOICES = 128
_ANY_OBJECT = {"type": "object"}
# Fields that would change what the reply means, and that nothing here honours.
_REFUSED = {
    "functions": "send `tools` instead",
    "function_call": "send `tool_choice` instead",
    "audio": "only text is served",
    "web_search_options": "the server runs no tools",
    **dict.fromkeys(
        ["guided_json", "guided_regex", "guided_choice", "guided_grammar", "grammar", "json_schema"],
        "send `response_format` or `structured_outputs` instead",
    ),
}


class _Wire(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


def _text_of(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "refusal"):
            raise ValueError(f"a part of type {kind!r} cannot be served; this server reads text only")
        if not isinstance(part.get(kind), str):
            raise ValueError(f"a {kind} part needs a string in {kind!r}")
        texts.append(part[kind])
    return "\n".join(texts)


class _Grammar(_Wire):
    syntax: Literal["lark", "regex"]
    definition: str


class _InputFormat(_Wire):
    type: Literal["text", "grammar"] = "text"
    grammar: _Grammar | None = None

    def term(self) -> Term:
        if self.type == "text":
            return at_least(0, Regex(r"[\s\S]"))
        if self.grammar is None:
            raise RequestError("A custom tool's format of type 'grammar' needs a `grammar`.", "tools")
        return (CFG if self.grammar.syntax == "lark" else Regex)(self.grammar.definition)


class _Named(_Wire):
    """What stands under `function` or `custom`: in a definition, a call or a choice."""

    name: str
    description: str = ""
    parameters: Any = _ANY_OBJECT | {"properties": {}}
    format: _InputFormat = _InputFormat()
    arguments: Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, dict) else v)] = ""
    input: str = ""


class _Typed(_Wire):
    id: str = ""
    type: Literal["function", "custom"] = "function"
    function: _Named | None = None
    custom: _Named | None = None

    @model_validator(mode="after")
    def _has_body(self) -> Self:
        if getattr(self, self.type) is None:
            raise ValueError(f"type {self.type!r} needs a {self.type!r} object with a name")
        return self

    @property
    def body(self) -> _Named:
        body: _Named = getattr(self, self.type)
        return body

    def tool(self) -> Tool:
        term = self.body.format.term() if self.type == "custom" else AnyDraft(self.body.parameters)
        return Tool(self.body.name, self.body.description, term)

    def call(self) -> ToolCall:
        is_raw = self.type == "custom"
        return ToolCall(self.id, self.body.name, self.body.input if is_raw else self.body.arguments, is_raw)


class _Message(_Wire):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_text_of)] = ""
    refusal: str = ""
    reasoning_content: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    name: str = ""
    tool_calls: list[_Typed] = []
    tool_call_id: str = ""

    def message(self) -> Message:
        if self.tool_calls and self.role != "assistant":
            raise RequestError(
                f"Only an assistant message can have tool_calls, not a {self.role} one.", "messages"
            )
        speaker = f"{self.name}: " if self.name and self.role == "user" else ""
        return Message(
            "system" if self.role == "developer" else self.role,
            speaker + (self.content or self.refusal),
            tuple(call.call() for call in self.tool_calls),
            self.tool_call_id,
            self.reasoning_content,
        )


class _Allowed(_Wire):
    mode: Literal["auto", "required", "none"]
    tools: list[_Typed] | None = None
    is_named: bool = False


def _as_allowed(choice: Any) -> Any:
    """Every form of `tool_choice` is a mode and, perhaps, a subset of the tools."""
    if not isinstance(choice, dict):
        return {"mode": choice}
    if choice.get("type") == "allowed_tools":
        return choice.get("allowed_tools")
    return {"mode": "required", "tools": [choice], "is_named": True}


class _SchemaFormat(_Wire):
    description: str = ""
    schema_: Any = Field(alias="schema")


class _ResponseFormat(_Wire):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _SchemaFormat | None = None
    schema_: Any = Field(default=_ANY_OBJECT, alias="schema")  # llama-server's spelling, beside json_object

    def terms(self) -> list[Term]:
        if self.type != "json_schema":
            return [AnyDraft(self.schema_)] if self.type == "json_object" else []
        if self.json_schema is None:
            raise RequestError(
                "A response_format of type 'json_schema' needs `json_schema`.", "response_format"
            )
        return [AnyDraft(self.json_schema.schema_)]


class _StructuredOutputs(_Wire):
    """vLLM's field."""

    json_: Annotated[Any, BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)] = Field(
        default=None, alias="json"
    )
    json_object: bool = False
    regex: str | None = None
    choice: Annotated[list[str], Field(min_length=1)] | None = None
    grammar: str | None = None
    structural_tag: None = None

    def terms(self) -> list[Term]:
        given = [(AnyDraft, self.json_), (AnyDraft, _ANY_OBJECT if self.json_object else None)]
        given += [(Regex, self.regex), (Choice, self.choice), (CFG, self.grammar)]  # type: ignore[list-item]
        return [make(source) for make, source in given if source is not None]


class _StreamOptions(_Wire):
    include_usage: bool = False


class ChatRequest(_Wire):
    model: str = ""
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Typed] = []
    tool_choice: Annotated[_Allowed, BeforeValidator(_as_allowed)] = _Allowed(mode="auto")
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat = _ResponseFormat()
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    modalities: list[Literal["text"]] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[
        list[Annotated[str, Field(max_length=1000)]],
        BeforeValidator(lambda v: [v] if isinstance(v, str) else v),
    ] = Field([], max_length=64)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(
        None, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    seed: int | None = None
    reasoning_effort: Effort | None = None
    thinking_token_budget: int | None = Field(None, ge=0)
    chat_template_kwargs: dict[str, Any] = {}
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}

    @model_validator(mode="before")
    @classmethod
    def _nothing_refused(cls, data: Any) -> Any:
        for name, advice in _REFUSED.items():
            if isinstance(data, dict) and data.get(name) is not None:
                raise RequestError(f"`{name}` is not supported: {advice}.", name)
        return data

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or None
            raise RequestError(
                f"{field or 'The request body'}: {first['msg'].removeprefix('Value error, ')}", field
            ) from None

    def request(self) -> Request:
        answers = self.response_format.terms() + self.structured_outputs.terms()
        if len(answers) > 1:
            raise RequestError(
                "Give one format only, in response_format or structured_outputs.", "response_format"
            )
        choice, schema_format = self.tool_choice, self.response_format.json_schema
        return Request(
            messages=tuple(message.message() for message in self.messages),
            tools=tuple(tool.tool() for tool in self.tools),
            tool_choice=ToolChoice(
                choice.mode,
                None if choice.tools is None else tuple(tool.body.name for tool in choice.tools),
                parallel=self.parallel_tool_calls and not choice.is_named,
            ),
            answer=answers[0] if answers else None,
            answer_description=schema_format.description if schema_format else "",
            sampling=self.model_dump(include=set(Sampling.__dataclass_fields__), exclude_unset=True),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stop=tuple(self.stop),
            top_logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            thinking=Thinking(self.reasoning_effort, self.thinking_token_budget),
            template_variables=self.chat_template_kwargs,
        )
