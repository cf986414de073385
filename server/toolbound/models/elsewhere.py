"""Models that Ollama or the Hugging Face cache hold. They are read where they are, and never changed."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from huggingface_hub import CacheNotFound, scan_cache_dir

_WEIGHTS = "application/vnd.ollama.image.model"


def ollama_models() -> dict[str, Path]:
    """By Ollama's own names, such as `qwen3:4b`."""
    chosen = os.environ.get("OLLAMA_MODELS")
    found = {}
    for root in (
        [Path(chosen)]
        if chosen
        else [Path("/usr/share/ollama/.ollama/models"), Path.home() / ".ollama/models"]
    ):
        with suppress(OSError):
            for manifest in root.glob("manifests/*/*/*/*"):
                owner, name, tag = manifest.parts[-3:]
                with suppress(OSError, ValueError, LookupError, TypeError):
                    [digest] = (
                        each["digest"]
                        for each in json.loads(manifest.read_bytes())["layers"]
                        if each["mediaType"] == _WEIGHTS
                    )
                    if (blob := root / "blobs" / digest.replace(":", "-")).is_file():
                        found[f"{owner}/{name}:{tag}".removeprefix("library/").lower()] = blob
    return found


def hub_ggufs() -> dict[str, list[Path]]:
    """By repository in lower case, the files of its newest revision that has any."""
    found = {}
    with suppress(CacheNotFound):
        for repository in scan_cache_dir().repos:
            for revision in sorted(repository.revisions, key=lambda each: each.last_modified):
                if files := [file.file_path for file in revision.files if file.file_name.endswith(".gguf")]:
                    found[repository.repo_id.lower()] = sorted(files)
    return found


def listing() -> Iterator[tuple[str, int, str]]:
    for name, blob in sorted(ollama_models().items()):
        yield name, blob.stat().st_size, "Ollama"
    for repository, files in sorted(hub_ggufs().items()):
        sizes: dict[str, int] = {}
        for file in (file for file in files if "mmproj" not in file.name):
            quant = re.split(r"[-.]", re.sub(r"-\d{5}-of-\d{5}$", "", file.stem))[-1].upper()
            sizes[quant] = sizes.get(quant, 0) + file.stat().st_size
        yield from ((f"{repository}:{quant}", size, "Hugging Face cache") for quant, size in sizes.items())
