"""The installed command, as a process."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from support import HERMES_TEMPLATE

COMMAND = [Path(sys.executable).with_name("toolbound"), "serve"]


def test_serving_with_options_from_the_environment(small_model, tmp_path):
    template = tmp_path / "saved-on-windows.jinja"
    template.write_bytes(b"\xef\xbb\xbf" + HERMES_TEMPLATE.read_bytes().replace(b"\n", b"\r\n"))
    settings = {"MODEL": small_model.path, "PORT": 0, "CTX": 512, "THREADS": 1, "CHAT_TEMPLATE": template}
    environment = os.environ | {f"TOOLBOUND_{name}": str(value) for name, value in settings.items()}
    with subprocess.Popen(
        [*COMMAND, "--gpu-layers", "0"], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "hermes dialect, context of 512 tokens, CPU with 1 threads" in process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\S+", process.stderr.readline())[0]
            with openai.OpenAI(base_url=url, api_key="unused") as client:
                messages = [{"role": "user", "content": "Hi"}]
                assert (
                    client.chat.completions.create(model="any", messages=messages, max_tokens=3)
                    .choices[0]
                    .message.content
                )
        finally:
            process.send_signal(signal.SIGINT)
        [line] = process.communicate(timeout=30)[1].strip().splitlines()
        assert re.fullmatch(r"req_\w+ /v1/chat/completions 200 in .* 3 out", line)


@pytest.mark.parametrize("fault", ["Cannot load", "Cannot listen"])
def test_a_failure_to_start_is_one_line(tmp_path, fault):
    (tmp_path / "bad.gguf").write_text("not a model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1] if fault == "Cannot listen" else 0
        result = subprocess.run(
            [*COMMAND, tmp_path / "bad.gguf", "--port", str(port)], capture_output=True, text=True
        )
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith(f"Error: {fault}")
