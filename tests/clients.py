"""The four protocols behind one interface, each through its official SDK and that SDK's own accumulator."""

import json
from dataclasses import dataclass
from typing import ClassVar

import anthropic
import httpx2
import openai
from google import genai
from google.genai import errors, types
from openai.lib.streaming.chat import ChatCompletionStreamState


@dataclass
class Reply:
    text: str
    calls: list
    """Names and arguments."""
    stop: str
    prompt_tokens: int
    cached_tokens: int
    turn: list
    """What a client adds to its history."""
    ids: list
    thought: str = ""


def functions_of(tools):
    return [tool["function"] for tool in tools]


class Chat:
    STOPS: ClassVar = {"answer": "stop", "calls": "tool_calls", "cut": "length"}
    Error, OVERFLOW = openai.APIError, "maximum context length is 4096 tokens"

    def __init__(self, url, key="unused"):
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)

    def user(self, text):
        return [{"role": "user", "content": text}]

    def results(self, reply, texts, failed=False):
        pairs = zip(reply.ids, texts, strict=True)
        return [
            {"role": "tool", "tool_call_id": key, "content": "Error: " * failed + text} for key, text in pairs
        ]

    def models(self):
        return [model.id for model in self.sdk.models.list()]

    def send(self, history, tools=(), choice="auto", schema=None, most=200, stream=False, think=False):
        if choice not in ("auto", "none", "required"):
            choice = {"type": "function", "function": {"name": choice}}
        options = {"tools": tools, "tool_choice": choice} if tools else {}
        if schema:
            options["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "s", "schema": schema},
            }
        options |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        return self.sdk.chat.completions.create(model="any", messages=history, max_tokens=most, **options)

    def ask(self, history, stream=False, **options):
        reply = self.send(history, stream=stream, **options)
        if stream:
            state = ChatCompletionStreamState()
            for chunk in reply:
                list(state.handle_chunk(chunk))
            reply = state.current_completion_snapshot
        [choice], usage = reply.choices, reply.usage
        calls = choice.message.tool_calls or []
        return Reply(
            choice.message.content or "",
            [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            choice.finish_reason,
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            [choice.message.to_dict()],
            [call.id for call in calls],
            choice.message.model_extra.get("reasoning_content", ""),
        )


class Responses(Chat):
    STOPS: ClassVar = {"answer": "completed", "calls": "completed", "cut": "incomplete"}

    def results(self, reply, texts, failed=False):
        pairs = zip(reply.ids, texts, strict=True)
        return [
            {"type": "function_call_output", "call_id": key, "output": "Error: " * failed + t}
            for key, t in pairs
        ]

    def count(self, history):
        return self.sdk.responses.input_tokens.count(model="any", input=history).input_tokens

    def send(self, history, tools=(), choice="auto", schema=None, most=200, stream=False, think=False):
        options = {
            "tools": [{"type": "function"} | function for function in functions_of(tools)],
            "tool_choice": choice
            if choice in ("auto", "none", "required")
            else {"type": "function", "name": choice},
        } | ({"text": {"format": {"type": "json_schema", "name": "s", "schema": schema}}} if schema else {})
        create = self.sdk.responses.stream if stream else self.sdk.responses.create
        sent = create(model="any", input=history, max_output_tokens=most, **options)
        return sent.__enter__() if stream else sent

    def ask(self, history, stream=False, **options):
        reply = self.send(history, stream=stream, **options)
        if stream:
            events = list(reply)
            assert [event.sequence_number for event in events] == list(range(len(events)))
            reply = events[-1].response
            if reply.error:
                raise openai.APIError(reply.error.message, httpx2.Request("POST", "/"), body=None)
            assert [e.item.id for e in events if e.type == "response.output_item.done"] == [
                i.id for i in reply.output
            ]
            assert (
                "".join(e.delta for e in events if e.type == "response.output_text.delta")
                == reply.output_text
            )
        calls = [item for item in reply.output if item.type == "function_call"]
        return Reply(
            reply.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            reply.status,
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            [item.to_dict(warnings=False) for item in reply.output],
            [call.call_id for call in calls],
            "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
        )


class Messages(Chat):
    STOPS: ClassVar = {"answer": "end_turn", "calls": "tool_use", "cut": "max_tokens"}
    Error, OVERFLOW = anthropic.APIError, r"prompt is too long: \d+ tokens > 4096 maximum"

    def __init__(self, url, key="unused"):
        self.sdk = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)

    def results(self, reply, texts, failed=False):
        pairs = zip(reply.ids, texts, strict=True)
        blocks = [
            {"type": "tool_result", "tool_use_id": key, "content": t, "is_error": failed} for key, t in pairs
        ]
        return [{"role": "user", "content": blocks}]

    def count(self, history):
        return self.sdk.messages.count_tokens(model="any", messages=history).input_tokens

    def send(self, history, tools=(), choice="auto", schema=None, most=200, stream=False, think=False):
        kind = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
        options = {
            "tools": [{"name": f["name"], "input_schema": f["parameters"]} for f in functions_of(tools)],
            "tool_choice": {"type": kind} if kind else {"type": "tool", "name": choice},
            "thinking": {"type": "adaptive" if think else "disabled"},
        } | ({"output_config": {"format": {"type": "json_schema", "schema": schema}}} if schema else {})
        create = self.sdk.messages.stream if stream else self.sdk.messages.create
        sent = create(model="any", messages=history, max_tokens=most, **options)
        return sent.__enter__() if stream else sent

    def ask(self, history, stream=False, **options):
        reply = self.send(history, stream=stream, **options)
        reply = reply.get_final_message() if stream else reply
        calls = [block for block in reply.content if block.type == "tool_use"]
        return Reply(
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            reply.stop_reason,
            reply.usage.input_tokens + reply.usage.cache_read_input_tokens,
            reply.usage.cache_read_input_tokens,
            [{"role": "assistant", "content": reply.content}],
            [call.id for call in calls],
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
        )


class Gemini:
    STOPS: ClassVar = {"answer": "STOP", "calls": "STOP", "cut": "MAX_TOKENS"}
    Error = errors.APIError
    OVERFLOW = r"input token count \(\d+\) exceeds the maximum number of tokens allowed \(4096\)"

    def __init__(self, url, key="unused"):
        self.sdk = genai.Client(api_key=key, http_options=types.HttpOptions(base_url=url))

    def user(self, text):
        return [{"role": "user", "parts": [{"text": text}]}]

    def results(self, reply, texts, failed=False):
        """Without ids, as the SDK's own helper sends them."""
        pairs = zip(reply.calls, texts, strict=True)
        responses = [
            {"name": name, "response": {"error" if failed else "result": t}} for (name, _), t in pairs
        ]
        return [{"role": "user", "parts": [{"function_response": response} for response in responses]}]

    def models(self):
        return [model.name.removeprefix("models/") for model in self.sdk.models.list()]

    def count(self, history):
        return self.sdk.models.count_tokens(model="any", contents=history).total_tokens

    def send(self, history, tools=(), choice="auto", schema=None, most=200, stream=False, think=False):
        mode = {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
        calling = {"mode": mode} if mode else {"mode": "ANY", "allowed_function_names": [choice]}
        declarations = [
            {"name": f["name"], "parameters_json_schema": f["parameters"]} for f in functions_of(tools)
        ]
        config = {
            "tools": [{"function_declarations": declarations}] if tools else None,
            "tool_config": {"function_calling_config": calling},
            "max_output_tokens": most,
            "thinking_config": {"include_thoughts": think},
            "automatic_function_calling": {"disable": True},
        } | ({"response_mime_type": "application/json", "response_json_schema": schema} if schema else {})
        create = self.sdk.models.generate_content_stream if stream else self.sdk.models.generate_content
        return create(model="any", contents=history, config=config)

    def ask(self, history, stream=False, **options):
        reply = self.send(history, stream=stream, **options)
        chunks = list(reply) if stream else [reply]
        turn = [chunk.candidates[0].content for chunk in chunks]
        assert all(content.parts for content in turn)
        parts, usage = [part for content in turn for part in content.parts], chunks[-1].usage_metadata
        calls = [part.function_call for part in parts if part.function_call]
        return Reply(
            "".join(part.text or "" for part in parts if not part.thought),
            [(call.name, call.args) for call in calls],
            chunks[-1].candidates[0].finish_reason.value,
            usage.prompt_token_count,
            usage.cached_content_token_count,
            turn,
            [call.id for call in calls],
            "".join(part.text for part in parts if part.thought),
        )


PROTOCOLS = [Chat, Responses, Messages, Gemini]
