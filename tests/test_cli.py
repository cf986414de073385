"""The installed command, as a process."""

import hashlib
import json
import os
import re
import signal
import socket
import stat
import subprocess
import sys

import httpx
import pytest

from support import HERMES_TEMPLATE, TOOLBOUND, serving

HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}
ENDLESS = {"logit_bias": {"0": -100, "2": -100}}


def toolbound(*arguments, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run([TOOLBOUND, *map(str, arguments)], capture_output=True, text=True, env=environment)


def test_serving_with_options_from_the_environment(small_model, tmp_path):
    template = tmp_path / "saved-on-windows.jinja"
    template.write_bytes(b"\xef\xbb\xbf" + HERMES_TEMPLATE.read_bytes().replace(b"\n", b"\r\n"))
    with serving(
        small_model, tmp_path, CTX=512, THREADS=1, CHAT_TEMPLATE=template, DIALECT="Gemma4"
    ) as process:
        assert "gemma4 dialect, context of 512 tokens, CPU with 1 threads" in process.banner
        assert httpx.post(f"{process.url}/v1/chat/completions", json=HI).json()["choices"][0]["message"][
            "content"
        ]
        process.send_signal(signal.SIGINT)
        [line] = process.communicate(timeout=30)[1].strip().splitlines()
    assert re.fullmatch(r"req_\w+ /v1/chat/completions 200 in .* 3 out", line)


def test_sigterm_drains_and_a_restart_has_the_same_key_and_a_warm_prefix(small_model, tmp_path):
    keys, cached = [], []
    messages = [{"role": "system", "content": "Be brief. " * 200}, *HI["messages"]]
    body = {"messages": messages, "max_tokens": 40, "stream": True, "stream_options": {"include_usage": True}}
    for _ in range(2):
        with serving(small_model, tmp_path / "home", HOST="0.0.0.0", CTX=1024) as process:
            keys.append(process.stderr.readline().split()[2])
            assert httpx.post(f"{process.url}/v1/chat/completions", json=HI).status_code == 401
            with httpx.stream(
                "POST", f"{process.url}/v1/chat/completions?key={keys[0]}", json=body | ENDLESS, timeout=60
            ) as reply:
                process.terminate()
                *_, usage, end = filter(None, reply.iter_lines())
            usage = json.loads(usage.removeprefix("data: "))["usage"]
            assert (end, usage["completion_tokens"], process.wait(30)) == ("data: [DONE]", 40, 0)
            assert keys[0] not in process.stderr.read()
            cached.append(usage["prompt_tokens_details"]["cached_tokens"])
    assert keys[0] == keys[1] and cached[0] == 0 and cached[1] > 600
    home = tmp_path / "home"
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [home, *home.rglob("*")]} == {0}


def test_when_the_engine_dies_open_requests_are_told_and_the_process_fails(small_model, tmp_path):
    broken = "from toolbound import cli, loading; loading.llama.Context.evaluate = None; cli.app()"
    with serving(small_model, tmp_path, [sys.executable, "-c", broken], CTX=256) as process:
        assert httpx.post(f"{process.url}/v1/messages", json=HI).json()["error"]["type"] == "api_error"
        assert process.communicate(timeout=30)[1].splitlines()[-1].startswith("Error: The engine failed")
        assert process.returncode == 1


@pytest.mark.parametrize(
    "fault",
    ["Cannot load", "Cannot load a cut file", "Cannot listen", "Too little memory", "There is no dialect"],
)
def test_a_failure_to_start_is_one_line(small_model, tmp_path, fault):
    with small_model.path.open("rb") as weights:
        (tmp_path / "bad.gguf").write_bytes(weights.read(5_000_000) if "cut" in fault else b"not a model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = toolbound(
            "serve",
            tmp_path / "bad.gguf" if "load" in fault else small_model.path,
            *("--port", taken.getsockname()[1] if "listen" in fault else 0),
            *("--ctx", 2**24, "--dialect", "klingon" if "dialect" in fault else "hermes"),
        )
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith(f"Error: {fault[:11]}")


def test_help_imports_nothing_heavy():
    result = toolbound("serve", "--help", PYTHONPROFILEIMPORTTIME=1)
    assert "--dialect" in result.stdout and not re.search(
        "numpy|fastapi|llama_cpp|huggingface", result.stderr
    )


def test_other_programs_models_are_listed_and_used_in_place_but_never_removed(tmp_path):
    def put(path, content="weights"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
        return tmp_path / path

    digest = hashlib.sha256(b"weights").hexdigest()
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    put("ollama/manifests/example.org/library/tiny/latest", json.dumps({"layers": [layer]}))
    theirs = {
        "tiny": put(f"ollama/blobs/sha256-{digest}"),
        "Acme/Tiny-GGUF:q8_0": put("hub/models--acme--Tiny-GGUF/snapshots/abc/tiny-Q8_0.gguf"),
    }
    own = put("home/models/acme--own/Q4_K_M/own.gguf")
    places = {
        "OLLAMA_MODELS": tmp_path / "ollama",
        "HF_HUB_CACHE": tmp_path / "hub",
        "TOOLBOUND_HOME": tmp_path / "home",
    }
    listed = toolbound("list", **places).stdout
    for row in (
        "acme/own:Q4_K_M +7 bytes +Toolbound",
        "tiny:latest +7 bytes +Ollama",
        "acme/tiny-gguf:Q8_0 +7 bytes +Hugging",
    ):
        assert re.search(row, listed)
    for name, path in theirs.items():
        assert str(path.parent) in toolbound("pull", name, HF_HUB_OFFLINE=1, **places).stdout
    for name in (*theirs, "../../hub:models--acme--Tiny-GGUF"):
        assert "left alone" in toolbound("rm", name, **places).stderr
    assert "freed 7 bytes" in toolbound("rm", "ACME/own", **places).stdout
    assert not own.parent.exists() and all(path.exists() for path in theirs.values())
