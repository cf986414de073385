"""The catalogue, and downloads from a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from toolbound.errors import SetupError
from toolbound.models import catalogue
from toolbound.models.store import resolve

DEFAULT, STANDBY = "unsloth/Qwen3-4B-Instruct-2507-GGUF", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
WEIGHTS = bytes(range(256)) * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Range"]))
        repository = "/".join(self.path.removeprefix("/api/models").split("/")[1:3])
        status, body = hub.refusal, b""
        if repository in hub.files and self.path.startswith("/api/"):
            lfs = {"oid": hashlib.sha256(WEIGHTS).hexdigest(), "size": len(WEIGHTS), "pointerSize": 1}
            listing = [
                {"type": "file", "path": name, "size": len(WEIGHTS), "oid": "0", "lfs": lfs}
                for name in hub.files[repository]
            ]
            status, body = 200, json.dumps(listing).encode()
        elif repository in hub.files:
            start = int((self.headers["Range"] or "0").removeprefix("bytes=").partition("-")[0])
            status, body = 206 if start else 200, WEIGHTS[start : hub.stop_at]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests, server.refusal, server.stop_at = {}, [], 403, None
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_default_is_fetched_once_and_then_needs_no_network(hub, tmp_path):
    hub.files[DEFAULT] = ["Q-Q8_0.gguf", "Q-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf"]
    model = resolve(None, tmp_path)
    assert (model.name, model.path.name, model.path.read_bytes()) == (
        "qwen3-4b-instruct-2507",
        "Q-Q4_K_M.gguf",
        WEIGHTS,
    )
    assert model.sampling == {"temperature": 0.7, "top_p": 0.8, "top_k": 20}
    hub.requests.clear()
    assert (
        resolve(None, tmp_path)
        == resolve("Qwen3-4B-Instruct-2507", tmp_path)
        == resolve(DEFAULT, tmp_path)
        == model
    )
    assert not hub.requests


@pytest.mark.parametrize("status", [403, 404])
def test_a_refused_default_gives_way_to_the_standby_but_a_named_model_never(hub, tmp_path, caplog, status):
    hub.files[STANDBY], hub.refusal = ["s-q4_k_m.gguf"], status
    assert resolve(None, tmp_path).name == "smollm2-1.7b-instruct"
    assert "refused qwen3-4b-instruct-2507" in caplog.text
    hub.requests.clear()
    assert resolve(None, tmp_path).name == "smollm2-1.7b-instruct" and not hub.requests
    with pytest.raises(SetupError, match=f"refused {DEFAULT}"):
        resolve("qwen3-4b-instruct-2507", tmp_path)


def test_another_failure_is_no_reason_for_the_standby(hub, tmp_path):
    hub.files[STANDBY], hub.refusal = ["s-q4_k_m.gguf"], 400
    with pytest.raises(SetupError, match=f"Cannot download {DEFAULT}"):
        resolve(None, tmp_path)


def test_a_download_resumes(hub, tmp_path):
    hub.files["a/b"], hub.stop_at = ["m.Q8_0.gguf"], 4000
    with pytest.raises((OSError, SetupError)):
        resolve("a/b:q8_0", tmp_path)
    hub.stop_at = None
    assert resolve("a/b:Q8_0", tmp_path).path.read_bytes() == WEIGHTS
    assert hub.requests[-1][1] == "bytes=4000-"


def test_a_damaged_partial_file_is_not_trusted(hub, tmp_path):
    hub.files["a/b"], hub.stop_at = ["m.Q4_K_M.gguf"], 4000
    with pytest.raises((OSError, SetupError)):
        resolve("a/b", tmp_path)
    next(tmp_path.rglob("*.gguf.partial")).write_bytes(b"x" * 4000)
    hub.stop_at = None
    with pytest.raises(SetupError, match="checksum"):
        resolve("a/b", tmp_path)
    assert resolve("a/b", tmp_path).path.read_bytes() == WEIGHTS


def test_shards_come_together_and_a_missing_quantization_lists_the_others(hub, tmp_path):
    hub.files["a/b"] = [f"Q4_K_M/m-Q4_K_M-0000{n}-of-00002.gguf" for n in (2, 1)] + ["m-BF16.gguf"]
    path = resolve("a/b", tmp_path).path
    assert path.name == "m-Q4_K_M-00001-of-00002.gguf" and len(list(path.parent.iterdir())) == 2
    with pytest.raises(SetupError, match=r"no F16 file.*m-BF16\.gguf"):
        resolve("a/b:F16", tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nope", "smollm2-1.7b-instruct"), ("x/nope.gguf", "no file"), ("../no/pe", "not a file")],
)
def test_an_unknown_model(hub, tmp_path, name, cause):
    with pytest.raises(SetupError, match=cause):
        resolve(name, tmp_path)
    assert not hub.requests


def test_a_catalogue_as_people_save_it(tmp_path):
    path = tmp_path / "models.txt"
    path.write_bytes(b"\xef\xbb\xbfTiny\ta/b  MIT  Top_K=5 DEFAULT # mine\r\n\r\n  \r\n")
    assert catalogue.read(path) == [
        catalogue.Entry("tiny", "a/b", "MIT", {"top_k": 5}, frozenset({"default"}))
    ]
    path.write_text("\ntiny a/b MIT heat=1")
    with pytest.raises(SetupError, match="line 2: unknown setting 'heat=1'"):
        catalogue.read(path)
