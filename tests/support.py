"""A server in this process, reached through the official SDK, whose logits a test may steer."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import openai
import uvicorn
from openai.lib.streaming.chat import ChatCompletionStreamState

from toolbound.api.access import Access
from toolbound.api.app import create_app
from toolbound.loading import load
from toolbound_grammars import DIALECTS

TOOLBOUND = Path(sys.executable).with_name("toolbound")
HERMES_TEMPLATE = Path(__file__).with_name("hermes.jinja")
SHARED = Path(os.environ.get("TOOLBOUND_TEST_DATA", Path(__file__).parents[2] / "shared"))


def tool(name, description="", /, required=None, **properties):
    required = list(properties) if required is None else required
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def with_schema(schema, name="act"):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def calls_of(choice):
    return [
        (call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []
    ]


def adjusted(choice):
    return [
        (each["path"], each["keyword"])
        for each in choice.model_extra.get("toolbound", {}).get("adjusted", [])
    ]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class Server:
    def __init__(self, service, url):
        self.service, self.url, self.engine = service, url, service.engine
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        self.passes, self.prompts, self.steer = [], [], None
        self.real_evaluate = self.evaluate = self.engine.context.evaluate
        self.engine.context.evaluate = self._observed
        self._prompt_texts, self._real_prompt = set(), service.prompter.prompt
        service.prompter.prompt = self._noted_prompt

    def _noted_prompt(self, *arguments, **options):
        prompt = self._real_prompt(*arguments, **options)
        self._prompt_texts.add(self.service.vocabulary.tokenizer.decode_bytes(prompt.tokens))
        return prompt

    def _observed(self, spans):
        results = self.evaluate(spans)
        self.passes.append(spans)
        for span, rows in zip(spans, results, strict=True):
            tokens = self.engine.cache.tokens[span.slot] + list(span.tokens)
            for end, row in enumerate(rows, len(tokens) - len(rows) + 1):
                text = self.service.vocabulary.tokenizer.decode_bytes(tokens[:end])
                prompt = max(filter(text.startswith, list(self._prompt_texts)), key=len, default=b"")
                reply = text[len(prompt) :]
                self.prompts.append(prompt.decode(errors="replace"))
                if self.steer:
                    self.steer(self.prompts[-1], reply, row)
        return results

    def script(self, wanted, as_tokens=True):
        """Makes the model want to write this text, or `wanted(prompt)`, for as long as it is on that path.

        Of several texts, it follows the first whose path it is on.
        """
        vocabulary = self.service.vocabulary

        def steer(prompt, reply, logits):
            texts = wanted(prompt) if callable(wanted) else wanted
            texts = [texts] if isinstance(texts, str) else texts
            if text := next((each.encode() for each in texts if each.encode().startswith(reply)), None):
                rest = vocabulary.tokenizer.tokenize_bytes(text[len(reply) :], parse_special=as_tokens)
                logits[rest[0] if rest else 2] = logits.max() + 50

        self.steer = steer

    def speak(self, name):
        """As `--dialect` would have it, until the next reset."""
        dialect = next(each for each in DIALECTS if each.name == name)
        self.service.dialect = replace(dialect, in_template=False) if dialect.in_template else dialect

    def write(self, *calls):
        """Calls, given as names and JSON text, in the model's dialect."""
        return self.service.dialect.write(calls)

    def create(self, messages, **options):
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        defaults = {"model": "any", "temperature": 0, "max_tokens": 200}
        return self.client.chat.completions.create(messages=messages, **defaults | options)

    def ask(self, messages, **options):
        """The first choice, from the plain reply or, with `stream`, from the SDK's own accumulator."""
        if not options.get("stream"):
            return self.create(messages, **options).choices[0]
        state = ChatCompletionStreamState()
        for chunk in self.create(messages, **options):
            list(state.handle_chunk(chunk))
        return state.current_completion_snapshot.choices[0]

    def reset(self):
        wait_until(lambda: self.engine.is_idle or self.engine.failure)
        assert self.engine.failure is None
        self.engine.cache.check()
        self._prompt_texts.clear()
        self.service.dialect = self.service.prompter.habits.dialect
        self.passes, self.prompts, self.steer, self.evaluate = [], [], None, self.real_evaluate


@contextmanager
def running(model, options, access=Access()):  # noqa: B008
    with load(model, options) as service, socket.create_server(("127.0.0.1", 0)) as listener:
        http = uvicorn.Server(uvicorn.Config(create_app(service, access), log_level="warning"))
        thread = threading.Thread(target=http.run, args=([listener],))
        thread.start()
        server = Server(service, f"http://127.0.0.1:{listener.getsockname()[1]}")
        try:
            yield server
        finally:
            server.client.close()
            http.should_exit = True
            thread.join()


@contextmanager
def serving(model, home, command=(TOOLBOUND,), **settings):
    """The command as a process, with `url` and the `banner` that it printed."""
    settings = {"MODEL": model.path, "HOME": home, "PORT": 0} | settings
    environment = os.environ | {f"TOOLBOUND_{name}": str(value) for name, value in settings.items()}
    with subprocess.Popen([*command, "serve"], env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.banner = "".join(process.stderr.readline() for _ in range(5))
            process.url = re.search(r"Gemini +(\S+)", process.banner)[1]
            yield process
        finally:
            process.kill()
