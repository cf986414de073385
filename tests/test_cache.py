"""Whatever is shared, cut, saved or restored, the logits are those of a fresh start."""

import random
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

import tiny_models
from support import HERMES_TEMPLATE, calls_of, running, tool, wait_until
from toolbound.engine import llama
from toolbound.engine.saved import DiskCache, RamCache
from toolbound.engine.scheduler import Engine, Sequence
from toolbound.loading import Options
from toolbound.models.store import StoredModel


@pytest.fixture(scope="module", params=tiny_models.ARCHITECTURES)
def weights(request, tmp_path_factory):
    return tiny_models.write(tmp_path_factory.mktemp("tiny") / "model.gguf", request.param)


@pytest.fixture(scope="module")
def model(weights):
    with closing(llama.Model(weights)) as model:
        yield model


def some_tokens(count, seed):
    return random.Random(seed).choices(range(3, tiny_models.VOCABULARY), k=count)


@contextmanager
def engine_for(model, size=1024, slots=3, ram=2**28, disk=None):
    with closing(llama.Context(model, size, slots, 1)) as context:
        engine = Engine(context, RamCache(ram), disk)
        try:
            yield engine
            wait_until(lambda: engine.is_idle)
        finally:
            engine.stop()
        assert engine.failure is None
        engine.cache.check()
    if disk:
        disk.close()


def assert_fresh(model, tokens, logits):
    with closing(llama.Context(model, 1024, 1, 1)) as context:
        for start in range(0, len(tokens) - 2, 500):
            context.evaluate([llama.Span(0, start, tokens[start:-2][:500], 0)])
        [expected] = context.evaluate([llama.Span(0, len(tokens) - 2, tokens[-2:], 2)])
    assert np.abs(np.array(logits) - expected).max() < 0.02


def ask(engine, model, tokens, stable=0):
    """How many of the tokens came from a cache."""
    sequence = Sequence(engine, tokens, stable)
    assert_fresh(model, tokens, sequence.logits(tokens, 2))
    sequence.close()
    wait_until(lambda: engine.is_idle)
    return sequence.cached


@pytest.mark.parametrize("ram", [0, 2**28])
def test_random_walks_in_a_cache_too_small_for_all(model, ram):
    def walk(seed):
        chance, tokens, seen = random.Random(seed), some_tokens(150, seed % 2) + some_tokens(20, seed), []
        sequence = Sequence(engine, tokens, 150)
        for step in range(25):
            seen.append((tokens, sequence.logits(tokens, 2)))
            back = chance.choice([0, 0, 1, 3, 30, 100]) if len(tokens) < 350 else 200
            tokens = tokens[: max(20, len(tokens) - back)] + some_tokens(
                chance.choice([2, 5, 70]), seed + step
            )
        sequence.close()
        return seen

    with engine_for(model, 512, ram=ram) as engine, ThreadPoolExecutor(5) as pool:
        for tokens, logits in (each for seen in pool.map(walk, range(5)) for each in seen):
            assert_fresh(model, tokens, logits)


def test_a_prefix_and_a_conversation_are_reused(model):
    prefix, first = some_tokens(200, 0), some_tokens(100, 1)
    with engine_for(model) as engine:
        assert ask(engine, model, prefix + first, 200) == 0
        assert ask(engine, model, prefix + some_tokens(100, 2), 200) >= 200
        assert ask(engine, model, prefix + first[:-5] + some_tokens(50, 3), 200) >= 288


def test_a_step_back_is_not_a_fresh_start(model):
    tokens = some_tokens(300, 0)
    with engine_for(model) as engine:
        sequence, evaluate, sizes = Sequence(engine, tokens), engine.context.evaluate, []
        sequence.logits(tokens)
        engine.context.evaluate = lambda spans: sizes.append(len(spans[0].tokens)) or evaluate(spans)
        sequence.logits(tokens + some_tokens(8, 1), 8)
        tokens += some_tokens(3, 1) + some_tokens(2, 2)
        assert_fresh(model, tokens, sequence.logits(tokens, 2))
        sequence.close()
    assert sum(sizes) <= 8 + 5


def test_what_is_evicted_comes_back_from_ram(model):
    with engine_for(model, 512, slots=2) as engine:
        assert [ask(engine, model, some_tokens(300, seed)) for seed in range(3)] == [0, 0, 0]
        assert ask(engine, model, some_tokens(300, 0) + some_tokens(9, 9)) == 300


def test_the_disk_keeps_the_prefix_alone_privately_and_for_one_owner(model, tmp_path):
    prefix, folder = some_tokens(600, 0), tmp_path / "cache"

    def after_restart(seed, owner="one", most_bytes=2**28):
        with engine_for(model, disk=DiskCache(folder, owner, most_bytes)) as engine:
            return ask(engine, model, prefix + some_tokens(200, seed), 600)

    assert [after_restart(1), after_restart(1), after_restart(2)] == [0, 600, 600]
    [file] = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    whole = file.read_bytes()
    for damaged in (whole[:-1] + bytes([whole[-1] ^ 1]), whole[: len(whole) // 2], b""):
        file.write_bytes(damaged)
        assert [after_restart(1), after_restart(1)] == [0, 600]
    assert after_restart(1, "another", most_bytes=len(whole) + 100) == 0
    assert [path == file for path in folder.iterdir()] == [False]


def test_a_whole_server_on_each_architecture(weights):
    options = Options(ctx=2048, threads=1, chat_template=HERMES_TEMPLATE)
    tools = [tool("pick", colours={"type": "array", "items": {"enum": ["red", "blue"]}, "uniqueItems": True})]
    with running(StoredModel("tiny", weights), options) as server:
        for question, least_cached in (("One?", 0), ("Another?", 200)):
            reply = server.create(question, tools=tools, tool_choice="required", parallel_tool_calls=False)
            [(_, arguments)] = calls_of(reply.choices[0])
            assert len(set(arguments["colours"])) == len(arguments["colours"])
            assert reply.usage.prompt_tokens_details.cached_tokens >= least_cached
