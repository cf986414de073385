"""Batching, prefix reuse, forced tokens, drafts and cancellation, on the real model."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import openai
import pytest

from support import calls_of, named, running, tool, wait_until
from toolbound.engine import llama, machine
from toolbound.engine.pass_cost import PassCost
from toolbound.engine.sampler import Sampler, Sampling
from toolbound.engine.saved import common_length
from toolbound.engine.scheduler import Engine, Sequence
from toolbound.loading import Options

TRIP = tool(
    "plan_a_journey",
    origin={"type": "string"},
    destination={"type": "string"},
    travellers={"type": "integer"},
)
ENDLESS = {"max_tokens": 3000, "logit_bias": {"2": -100, "0": -100}}


@pytest.fixture
def no_drafts(monkeypatch):
    return lambda: monkeypatch.setattr(Engine, "pass_overhead", 0)


def test_forced_tokens_are_not_sampled_and_the_last_ones_not_evaluated(server, no_drafts):
    no_drafts()
    fixed = tool("ring_the_door_bell", number_of_times={"type": "boolean"})
    server.create("Warm up.", tools=[fixed], max_tokens=1)
    server.reset()
    server.script(server.write(("ring_the_door_bell", '{"number_of_times": true}')))
    reply = server.create("Ring.", tools=[fixed], tool_choice=named("ring_the_door_bell"))
    assert reply.usage.completion_tokens > 30 and len(server.passes) <= 3
    last = server.passes[-1][0]
    assert last.start + len(last.tokens) < reply.usage.total_tokens - 4


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_drafts_save_passes_and_change_nothing(server, no_drafts, monkeypatch, temperature):
    def logits_from_text(prompt, reply, logits):
        """Exactly repeatable, which real logits are not when batches differ."""
        logits[:] = np.random.default_rng(list(reply)).normal(size=len(logits))
        wanted = server.write(
            ("plan_a_journey", '{"origin": "New York", "destination": "Oslo", "travellers": 12}')
        )
        rest = wanted.encode().removeprefix(reply)
        logits[server.service.vocabulary.spell(rest)[0] if rest else 2] += 24

    def run():
        server.reset()
        server.steer = logits_from_text
        options = {"tools": [TRIP], "temperature": temperature, "top_p": 1, "max_tokens": 60}
        choices = [server.ask("From New York to Oslo for 12.", seed=seed, **options) for seed in range(4)]
        return [(choice.message.content, calls_of(choice)) for choice in choices], len(server.passes)

    monkeypatch.setattr(Engine, "pass_overhead", 8)
    drafted, few = run()
    no_drafts()
    plain, many = run()
    assert drafted == plain and any(calls for _, calls in plain)
    assert few < 0.7 * many


def test_concurrent_requests_share_passes_and_a_prefix_but_not_replies(server):
    rules = {"role": "system", "content": "Repeat the word that you are given. " * 40}
    server.script(lambda prompt: f"The word is {prompt.split('word=')[1][:5]}, and that is all that I know.")

    def ask(word):
        return server.create([rules, {"role": "user", "content": f"word={word}"}])

    words = [f"w{n:04}" for n in range(20)]  # more than there are slots
    with ThreadPoolExecutor(len(words)) as pool:
        replies = list(pool.map(ask, words))
    assert [reply.choices[0].message.content.split()[3][:5] for reply in replies] == words
    assert max(map(len, server.passes)) >= 8
    assert sum(reply.usage.prompt_tokens_details.cached_tokens < 300 for reply in replies) == 1


def test_several_conversations_stay_cached(server):
    questions = [f"{topic} " * 60 for topic in ("apple", "river", "stone")]
    for question in questions:
        server.create(question, max_tokens=1)
    for question in questions:
        usage = server.create(question, max_tokens=1).usage
        assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels(server, stream):
    if stream:
        with server.create("Count.", stream=True, **ENDLESS) as chunks:
            next(chunks), next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            server.create("Count.", timeout=1, **ENDLESS)
    wait_until(lambda: server.engine.is_idle)
    assert 0 < len(server.passes) < 1000


def test_a_request_that_is_slow_to_choose_holds_up_no_other(server):
    stalled = Sequence(server.engine)
    stalled.logits([1, 100, 200])
    assert server.ask("Hi", max_tokens=3).message.content
    stalled.close()


def test_requests_that_outgrow_the_cache_together_all_finish(small_model):
    with running(small_model, Options(ctx=256)) as server:
        server.script(lambda prompt: (prompt.split("=")[1][0] + " ") * 300)
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda letter: server.create(f"={letter}", max_tokens=1000), "xyz"))
        for letter, reply in zip("xyz", replies, strict=True):
            assert set(reply.choices[0].message.content) == {letter, " "}
            assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 256)
        server.reset()


def test_an_engine_failure_reaches_clients_and_health(small_model):
    with running(small_model, Options(ctx=256)) as server:
        server.evaluate = lambda spans: 1 / 0
        with pytest.raises(openai.InternalServerError):
            server.create("Hi")
        with pytest.raises(openai.APIError, match="server failed"):
            server.ask("Hi", stream=True)
        assert httpx.get(f"{server.url}/health").status_code == 503


def test_common_length():
    chance = random.Random(0)
    for _ in range(200):
        shared = [chance.randrange(3) for _ in range(chance.randrange(9))]
        assert (
            common_length([*shared, 7, 1], [*shared, 8, 1])
            == common_length(shared, [*shared, 1])
            == len(shared)
        )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"top_p": 1}, [0.5, 0.3, 0.15, 0.05]),
        ({"top_p": 0.7}, [0.625, 0.375, 0, 0]),
        ({"top_p": 1, "top_k": 3}, [0.526, 0.316, 0.158, 0]),
        ({"top_p": 1, "min_p": 0.5}, [0.625, 0.375, 0, 0]),
        ({"top_p": 1, "temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
    ],
)
def test_sampling_follows_the_distribution(settings, expected):
    sampler = Sampler(Sampling(**{"temperature": 1, "seed": 0} | settings))
    logits = np.log(np.array([0.5, 0.3, 0.15, 0.05], np.float32))
    picks = np.bincount([sampler.pick(logits) for _ in range(4000)], minlength=4)
    assert picks / 4000 == pytest.approx(expected, abs=0.025)


def test_penalties():
    sampler = Sampler(Sampling(presence_penalty=1, frequency_penalty=0.5, repetition_penalty=2))
    assert sampler.adjusted(np.array([4, -4, 4], np.float32), [0, 0, 1]).tolist() == [0, -9.5, 4]


@pytest.mark.parametrize("overhead", [1.5, 30])
def test_the_cost_of_a_pass_is_learned(overhead):
    cost = PassCost()
    for tokens in [1, 1, 4, 1, 12, 2, 30, 1, 1, 8] * 3:
        cost.record(tokens, 0.01 * (overhead + tokens))
    assert cost.overhead == pytest.approx(overhead, rel=0.1)


def test_the_default_context(server, small_model):
    gigabyte, per_token = 2**30, 2**17
    assert machine.default_context(8192, per_token, 64 * gigabyte) == 8192
    assert machine.default_context(262144, per_token, 64 * gigabyte) == 32768
    assert machine.default_context(262144, per_token, gigabyte) == 4096
    with closing(llama.Model(small_model.path)) as model:
        assert model.cache_bytes_per_token == 30 * 3 * 64 * 2 * 2  # layers, heads, size, K and V, 16 bits
    assert llama.free_device_memory(device_type=0) > 0  # the CPU, which every build has


def test_the_next_lap_reuses_the_tokens_that_were_written(server):
    """Letter by letter, which no tokenizer would do."""
    said, spell = b"Good morning to you all", server.service.vocabulary.spell
    server.steer = lambda _, reply, logits: logits.put(spell(said[len(reply) :][:1]) or 2, 99)
    messages = [{"role": "user", "content": "Greet."}]
    first = server.create(messages)
    messages += [first.choices[0].message, {"role": "user", "content": "Again."}]
    assert (
        server.create(messages, max_tokens=1).usage.prompt_tokens_details.cached_tokens
        >= first.usage.total_tokens
    )


def test_a_call_whose_values_the_question_holds_takes_few_passes(server, monkeypatch):
    monkeypatch.setattr(Engine, "pass_overhead", 30)
    server.script(
        server.write(("plan_a_journey", '{"origin": "New York", "destination": "Oslo", "travellers": 12}'))
    )
    assert calls_of(server.ask("Plan it from New York to Oslo for 12.", tools=[TRIP]))
    assert sum(bool(spans[0].outputs) for spans in server.passes) <= 3
