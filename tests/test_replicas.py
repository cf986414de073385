"""Two real replicas behind the HAProxy configuration that we ship."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from clients import PROTOCOLS, Responses
from support import serving, wait_until

CONFIGURATION = Path(__file__).parents[1] / "deploy/haproxy.cfg"


def test_conversations_stay_on_their_replica_and_outlive_it(small_model, tmp_path):
    if not (haproxy := shutil.which("haproxy")):
        pytest.skip("HAProxy is not on PATH")
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(serving(small_model, tmp_path, CTX=4096, THREADS=1)) for _ in range(2)
        ]
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        one, two = (each.url.removeprefix("http://") for each in replicas)
        variables = os.environ | {"LISTEN": address, "REPLICA_ONE": one, "REPLICA_TWO": two}
        stack.callback(
            stack.enter_context(
                subprocess.Popen([haproxy, "-q", "-f", CONFIGURATION], env=variables)
            ).terminate
        )

        def is_up():
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{address}/health").is_success

        wait_until(is_up)
        clients = [protocol(f"http://{address}") for protocol in PROTOCOLS]
        for client in clients:
            stack.enter_context(client.sdk)
            for topic in range(4):
                history = client.user(f"{topic} {type(client).__name__} " + "word " * 30)
                first = client.ask(history, most=2, stream=True)
                second = client.ask(history + first.turn + client.user("More."), most=2, stream=True)
                assert second.cached_tokens >= first.prompt_tokens - 1
        responses = clients[PROTOCOLS.index(Responses)].sdk.responses
        for topic in range(6):
            earlier = responses.create(model="any", input=f"{topic}", max_output_tokens=1).id
            assert responses.create(
                model="any", input="More.", previous_response_id=earlier, max_output_tokens=1
            ).usage
        assert all('status="200"' in httpx.get(f"{each.url}/metrics").text for each in replicas)
        replicas[0].kill()
        replicas[0].wait()
        for topic in range(8):
            assert clients[0].ask(clients[0].user(f"{topic}"), most=1).prompt_tokens
