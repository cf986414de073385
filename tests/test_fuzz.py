"""schemathesis against our own OpenAPI document."""

import subprocess

import pytest

from support import TOOLBOUND, running
from toolbound.loading import Options


@pytest.mark.fuzz
def test_no_request_gets_a_server_error(small_model, tmp_path):
    with running(small_model, Options(ctx=512)) as server:
        server.steer = lambda _, __, logits: logits.put(2, 1000)  # replies end at once
        options = [
            "--checks",
            "not_a_server_error",
            "--max-examples",
            "60",
            "--phases",
            "fuzzing",
            "--seed",
            "0",
        ]
        command = [
            TOOLBOUND.with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
            *options,
            "--suppress-health-check",
            "all",
        ]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(ran.stdout[-1500:])
    assert ran.returncode == 0, ran.stdout[-6000:]
