"""Real servers on real models. Models are kept where the server keeps them, so they are fetched once."""

import json
import os
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from support import HERMES_TEMPLATE, running
from toolbound.cli import DEFAULT_HOME
from toolbound.models.importer import Checkpoint, import_safetensors
from toolbound.models.store import StoredModel, resolve
from toolbound.serve import Options

HOME = Path(os.environ.get("TOOLBOUND_HOME", DEFAULT_HOME))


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
def _hermes_servers(small_model, checkpoint, tmp_path_factory):
    """The hermes dialect, with its tags as plain text and, as in Qwen's vocabulary, as added tokens."""
    folder = tmp_path_factory.mktemp("hermes")
    (folder / "model.safetensors").symlink_to(checkpoint / "model.safetensors")
    for name in ("config.json", "tokenizer_config.json"):
        shutil.copyfile(checkpoint / name, folder / name)
    text = (checkpoint / "tokenizer.json").read_text(encoding="utf-8")
    tokenizer = json.loads(text.replace("<repo_name>", "<tool_call>").replace("<reponame>", "</tool_call>"))
    for token in tokenizer["added_tokens"][3:5]:
        token["special"] = False
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    import_safetensors(Checkpoint(folder, "tagged", "Q8_0"), folder / "model.gguf")
    options = Options(ctx=2048, chat_template=HERMES_TEMPLATE)
    with (
        running(small_model, options) as text,
        running(StoredModel("tagged", folder / "model.gguf"), options) as tokens,
    ):
        yield {"hermes-text": text, "hermes-tokens": tokens}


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
def shared():
    """Other people's test data, which is not part of this repository."""
    folder = Path(os.environ.get("TOOLBOUND_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the outside test data is absent; TOOLBOUND_TEST_DATA names its folder")
    return folder
