"""Real servers on real models. Models are kept where the server keeps them, so they are fetched once."""

import json
import os
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from support import HERMES_TEMPLATE, SHARED, running
from toolbound.cli import DEFAULT_HOME
from toolbound.loading import Options
from toolbound.models.importer import Checkpoint, import_safetensors
from toolbound.models.store import StoredModel, resolve

HOME = Path(os.environ.get("TOOLBOUND_HOME", DEFAULT_HOME))
MARKERS = ["<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", '<|"|>']
MARKERS += ["\uff5cDSML\uff5c", "<function", "</param>", "[TOOL_CALLS]", "<think>", "</think>", "<|channel|>"]


@pytest.fixture(scope="session")
def small_model():
    return resolve("smollm2-135m-instruct", HOME)


@pytest.fixture(scope="session")
def checkpoint():
    patterns = ["config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


@pytest.fixture(scope="session")
def _server(small_model):
    with running(small_model, Options(ctx=4096)) as server:
        yield server


@pytest.fixture(scope="session")
def tagged_model(checkpoint, tmp_path_factory):
    """SmolLM2, with the markers of several families in place of special tokens that it does not use."""
    folder = tmp_path_factory.mktemp("tagged")
    (folder / "model.safetensors").symlink_to(checkpoint / "model.safetensors")
    for name in ("config.json", "tokenizer_config.json"):
        shutil.copyfile(checkpoint / name, folder / name)
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    for token, marker in zip(tokenizer["added_tokens"][3:], MARKERS, strict=True):
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary[marker] = vocabulary.pop(token["content"])
        token.update(content=marker, special="tool_call>" not in marker)  # as in Qwen's vocabulary
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    import_safetensors(Checkpoint(folder, "tagged", "Q8_0"), folder / "model.gguf")
    return StoredModel("tagged", folder / "model.gguf")


@pytest.fixture(scope="session")
def _hermes_servers(small_model, tagged_model):
    """The hermes dialect, with its tags as plain text and as added tokens."""
    options = Options(ctx=2048, chat_template=HERMES_TEMPLATE)
    with running(small_model, options) as text, running(tagged_model, options) as tokens:
        yield {"hermes-text": text, "hermes-tokens": tokens}


@pytest.fixture(params=["hermes-text", "hermes-tokens"], ids=["text", "tokens"])
def each_vocabulary(request, _hermes_servers):
    yield _hermes_servers[request.param]
    _hermes_servers[request.param].reset()


@pytest.fixture
def server(_server):
    yield _server
    _server.reset()


@pytest.fixture(params=["fallback", "hermes-text", "hermes-tokens"])
def each_dialect(request, _server):
    server = (
        _server if request.param == "fallback" else request.getfixturevalue("_hermes_servers")[request.param]
    )
    yield server
    server.reset()


@pytest.fixture(scope="session")
def capable():
    with running(resolve("smollm2-1.7b-instruct", HOME), Options(ctx=4096)) as server:
        yield server


@pytest.fixture(scope="session")
def granite():
    with running(resolve("granite-4.0-350m", HOME), Options(ctx=4096)) as server:
        yield server


@pytest.fixture(params=["capable", "granite"], ids=["smollm2", "granite"])
def each_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def shared():
    """Other people's test data, which is not part of this repository."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the outside test data is absent; TOOLBOUND_TEST_DATA names its folder")
    return SHARED
