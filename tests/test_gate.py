"""Access, limits, metrics and the log."""

import json
import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from clients import PROTOCOLS
from support import running, tool, wait_until
from toolbound.api import gate
from toolbound.api.access import Access
from toolbound.decoding.output import Output
from toolbound.loading import Options

HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


def post(server, body, path="chat/completions"):
    return httpx.post(
        f"{server.url}/v1/{path}", content=body if isinstance(body, bytes) else json.dumps(body), timeout=60
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:5173"}, 200),
        ({"Origin": "http://[::1]:3000", "Host": "host.docker.internal:8000"}, 200),
        ({"Origin": "https://example.org"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost.example.org"}, 403),
        ({"Host": "example.org"}, 403),
        ({"Host": "127.0.0.1.example.org", "Origin": "http://127.0.0.1.example.org"}, 403),
    ],
)
def test_on_loopback_only_local_pages_are_served(server, headers, status):
    response = httpx.get(f"{server.url}/v1/models", headers=headers)
    assert response.status_code == status
    assert response.headers.get("access-control-allow-origin") == (
        headers.get("Origin") if status == 200 else None
    )


@pytest.fixture(scope="module")
def locked(small_model):
    with running(
        small_model, Options(ctx=256), Access("s3cret", allowed=("https://app.example.org", "box"))
    ) as server:
        yield server


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_sdk_sends_its_key_and_understands_a_refusal(locked, protocol):
    good, bad = protocol(locked.url, "s3cret"), protocol(locked.url, "s3cre")
    with good.sdk, bad.sdk:
        assert good.ask(good.user("Hi"), most=1).prompt_tokens
        with pytest.raises(bad.Error, match=r"401.*key is missing or wrong"):
            bad.ask(bad.user("Hi"))


def test_only_health_and_the_playground_are_open(locked):
    def status(path, **headers):
        return httpx.get(locked.url + path, headers=headers).status_code

    assert {status(path) for path in ("/", "/health", "/playground/main.js")} == {200}
    assert {
        status(path) for path in ("/metrics", "/openapi.json", "/v1/models", "/playground/%2e%2e/app.py")
    } == {401}
    assert status("/v1/models?key=s3cret") == status("/metrics", **{"x-api-key": "s3cret"}) == 200
    assert status("/health", Origin="https://app.example.org") == status("/health", Host="box:1") == 200


@pytest.mark.parametrize(
    ("make", "status", "cause"),
    [
        (lambda: b" " * (gate.LARGEST_BODY + 1), 413, "larger than 32 MB"),
        (lambda: HI | {"x": [0] * 600_000}, 413, "commas"),
        (lambda: b'{"x": ' + b"[" * 300 + b"]" * 300 + b"}", 400, "nested more than 200"),
        (lambda: HI | {"tools": [tool(f"t{n}") for n in range(2049)]}, 400, "2049 tools; the limit is 2048"),
        (lambda: HI | {"tools": [tool("t", a={"const": "x" * 10**6})]}, 400, "more than 1000000 characters"),
        (lambda: {"messages": HI["messages"] * 20_001}, 400, "the limit is 20000"),
        (lambda: HI | {"n": 129}, 400, "128"),
    ],
    ids=["body", "values", "depth", "tools", "schema", "messages", "n"],
)
def test_past_a_limit_the_answer_names_it(server, make, status, cause):
    response = post(server, make())
    assert response.status_code == status and cause in response.json()["error"]["message"]


def test_a_huge_prompt_is_refused_without_tokenizing_it_all(server, monkeypatch):
    model, sizes = server.service.prompter._model, []
    monkeypatch.setattr(
        model, "tokenize", lambda text, real=model.tokenize: sizes.append(len(text)) or real(text)
    )
    response = post(server, {"messages": [{"role": "user", "content": "word " * 4_000_000}]})
    assert response.json()["error"]["code"] == "context_length_exceeded" and 0 < sum(sizes) < 100_000


def test_a_full_queue_says_when_to_retry_and_a_slow_reader_stalls_nobody(server, monkeypatch):
    body = json.dumps(
        HI | {"stream": True, "max_tokens": 3000, "logit_bias": {"0": -100, "2": -100}}
    ).encode()
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as idler:
        idler.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
            % (len(body), body)
        )
        wait_until(lambda: server.passes)
        assert post(server, HI).status_code == 200
        monkeypatch.setattr(gate, "MOST_REPLIES", 1)
        refusal = post(server, HI, "messages")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "5")
        assert refusal.json()["error"]["type"] == "rate_limit_error"
        assert httpx.get(f"{server.url}/health").status_code == 200
    wait_until(lambda: post(server, HI).status_code == 200)


def test_a_prompt_that_was_given_up_is_resumed(server):
    body = {"messages": [{"role": "user", "content": "resume " * 3000}], "stream": True, "max_tokens": 1}
    with httpx.stream("POST", f"{server.url}/v1/chat/completions", json=body):
        wait_until(lambda: server.passes)
    wait_until(lambda: server.engine.is_idle)
    read = sum(len(span.tokens) for spans in server.passes for span in spans)
    assert read <= 3 * 512
    assert (
        post(server, body | {"stream": False}).json()["usage"]["prompt_tokens_details"]["cached_tokens"]
        >= read
    )


def test_a_failure_ends_only_its_own_request(server, monkeypatch):
    real = Output._end_before_stop
    monkeypatch.setattr(
        Output, "_end_before_stop", lambda self, *rest: 1 / 0 if self._stop else real(self, *rest)
    )
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda stop: post(server, HI | {"stop": stop}), [[], ["x"], [], []])
    assert [response.status_code for response in responses] == [200, 500, 200, 200]


def test_metrics_count_and_the_log_holds_no_text(server, caplog):
    def readings():
        families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before, tools = readings(), [tool("t", word={"type": "string"})]
    server.script(server.write(("t", '{"word": "private"}')))
    with caplog.at_level(logging.INFO, "toolbound"):
        response = post(
            server,
            {"messages": [{"role": "user", "content": "private"}], "tools": tools},
            "chat/completions?key=private",
        )
        wait_until(lambda: response.headers["x-request-id"] in caplog.text)
    assert "private" not in "".join(
        record.getMessage() for record in caplog.records if "toolbound" in record.name
    )
    rise = {key: value - before.get(key, 0) for key, value in readings().items()}
    output = sum(value for key, value in rise.items() if key[0] == "toolbound_output_tokens_total")
    assert (
        output == response.json()["usage"]["completion_tokens"]
        and rise["toolbound_output_tokens_total", "forced"]
    )
    assert rise["toolbound_calls_total", "sent"] == rise["toolbound_first_token_seconds_count",] == 1
