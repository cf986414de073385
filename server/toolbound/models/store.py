"""Turns what the user named into a GGUF file on disk.

Each model has a folder, `<home>/models/<owner>--<repository>/<QUANT>/`. It is built beside that under
another name and renamed when whole, so a folder that exists can be trusted without the network.
"""

import hashlib
import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from httpx2 import HTTPError
from huggingface_hub import RepoFile

from toolbound.errors import SetupError
from toolbound.models import catalogue, elsewhere, hub
from toolbound.models.importer import Checkpoint, import_safetensors

_DEFAULT_QUANT = "Q4_K_M"
_SOURCE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w+))?", re.ASCII)
_SHARD = re.compile(r"-\d{5}-of-\d{5}")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredModel:
    name: str
    path: Path
    sampling: dict[str, float] = field(default_factory=dict)


def resolve(model: str | None, home: Path) -> StoredModel:
    """Finds, and if need be fetches, a catalogue name, a hub repository, a file or a folder."""
    if model is None:
        return _default(home)
    if entry := catalogue.named(model):
        return _from_entry(entry, home)
    path = Path(model).expanduser()
    if path.is_file():
        return StoredModel(path.stem, path)
    if path.is_dir():
        return StoredModel(path.resolve().name, _from_folder(path.resolve(), home))
    if model.lower().endswith(".gguf"):
        raise SetupError(f"There is no file {model}.")
    ollama = elsewhere.ollama_models()
    if blob := ollama.get(model.lower()) or ollama.get(f"{model.lower()}:latest"):
        return StoredModel(model, blob)
    if not _SOURCE.fullmatch(model):
        names = ", ".join(entry.name for entry in catalogue.entries())
        raise SetupError(
            f"{model!r} is not a file, a folder, a hub repository (owner/name) or one of: {names}."
        )
    for entry in catalogue.entries():
        if _folder(entry.source, home) == _folder(model, home):
            return _from_entry(entry, home)
    return StoredModel(model, _from_hub(model, home))


def stored(home: Path) -> dict[str, Path]:
    """The folders that Toolbound made, by the names that `resolve` and `remove` take."""
    names = {_folder(entry.source, home): entry.name for entry in catalogue.entries()}
    folders = (folder for folder in sorted(home.glob("models/*--*/*")) if folder.is_dir())
    return {names.get(f, f"{f.parent.name.replace('--', '/', 1)}:{f.name}"): f for f in folders}


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def remove(model: str, home: Path) -> int:
    """Returns the bytes freed."""
    entry, held = catalogue.named(model), {name.lower(): folder for name, folder in stored(home).items()}
    folder = held.get(model.lower()) or _folder(entry.source if entry else model, home)
    if folder not in held.values() or folder.is_symlink():
        raise SetupError(f"Toolbound did not store {model}, so it is left alone. See: toolbound list")
    size = size_of(folder)
    with FileLock(folder.with_suffix(".lock")):
        # Renamed first, so that a folder which is half deleted is never served.
        doomed = folder.with_suffix(".partial")
        if folder != doomed:
            shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(folder.rename(doomed))
    return size


def _default(home: Path) -> StoredModel:
    default, standby = catalogue.with_role("default"), catalogue.with_role("standby")
    if not _folder(default.source, home).exists() and _folder(standby.source, home).exists():
        log.warning(
            "Serving the standby %s, which is on disk; name %s to fetch it.", standby.name, default.name
        )
        return _from_entry(standby, home)
    try:
        return _from_entry(default, home)
    except hub.Refused:
        log.warning("The hub refused %s, so the standby %s is served instead.", default.name, standby.name)
        return _from_entry(standby, home)


def _from_entry(entry: catalogue.Entry, home: Path) -> StoredModel:
    return StoredModel(entry.name, _from_hub(entry.source, home), entry.sampling)


def _split(source: str) -> tuple[str, str]:
    repository, _, quant = source.partition(":")
    return repository, quant.upper() or _DEFAULT_QUANT


def _folder(source: str, home: Path) -> Path:
    repository, quant = _split(source)
    return home / "models" / repository.lower().replace("/", "--") / quant


def _from_hub(source: str, home: Path) -> Path:
    repository, quant = _split(source)
    if not _folder(source, home).exists() and (cached := _in_hub_cache(repository, quant)):
        return cached

    def fetch(work: Path) -> None:
        files = hub.list_files(repository)
        if any(file.path.endswith(".gguf") for file in files):
            chosen = _choose_gguf([file.path for file in files], repository, quant)
            for file in (file for file in files if file.path in chosen):
                hub.download(repository, file, work)
        else:
            _fetch_and_import(repository, files, quant, work)

    try:
        return _build_once(_folder(source, home), fetch)
    except (HTTPError, ConnectionError) as error:
        raise hub.explain(repository, error) from error


def _in_hub_cache(repository: str, quant: str) -> Path | None:
    with suppress(SetupError):
        files = _choose_gguf(
            [*map(str, elsewhere.hub_ggufs().get(repository.lower(), ()))], repository, quant
        )
        shard = _SHARD.search(files[0])
        if len(files) == (int(shard[0][-5:]) if shard else 1):
            return Path(files[0])
    return None


def _choose_gguf(files: list[str], repository: str, quant: str) -> list[str]:
    """The file with that quantization, or all its shards."""
    models: dict[str, list[str]] = {}
    for file in files:
        if file.endswith(".gguf") and "mmproj" not in Path(file).name:
            models.setdefault(_SHARD.sub("", file), []).append(file)
    matching = [
        name for name in models if re.search(rf"\b{quant}\.gguf$|_{quant}\.gguf$", name, re.IGNORECASE)
    ]
    if not matching:
        raise SetupError(
            f"{repository} has no {quant} file. Choose one with {repository}:QUANT from: {', '.join(models)}"
        )
    return models[min(matching, key=len)]


def _fetch_and_import(repository: str, files: list[RepoFile], quant: str, work: Path) -> None:
    top = [file for file in files if "/" not in file.path]
    weights = [file for file in top if re.fullmatch(r"model.*\.safetensors", file.path)]
    if not weights:
        raise SetupError(f"{repository} holds neither GGUF nor safetensors weights.")
    sources = work / "safetensors"
    sources.mkdir(exist_ok=True)
    for file in top:
        if file.path.endswith((".json", ".jinja")):
            hub.download(repository, file, sources)
    checkpoint = Checkpoint(sources, repository, quant)  # refuses before the large download
    for file in weights:
        hub.download(repository, file, sources)
    import_safetensors(checkpoint, work / "model.gguf")
    shutil.rmtree(sources)


def _from_folder(folder: Path, home: Path) -> Path:
    if not any(folder.glob("*.safetensors")):
        raise SetupError(
            f"{folder} holds no safetensors weights. To serve a GGUF file, name the file itself."
        )
    files = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".json", ".jinja"))
    state = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    name = f"local--{folder.name}-{hashlib.sha256(state.encode()).hexdigest()[:12]}"
    return _build_once(
        home / "models" / name / _DEFAULT_QUANT,
        lambda work: import_safetensors(Checkpoint(folder, folder.name, _DEFAULT_QUANT), work / "model.gguf"),
    )


def _build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    if not folder.exists():
        work = folder.with_name(folder.name + ".partial")
        with FileLock(folder.with_name(folder.name + ".lock")):
            if not folder.exists():
                work.mkdir(exist_ok=True)
                build(work)
                work.rename(folder)
    if first_shard := min(folder.glob("*.gguf"), default=None):
        return first_shard
    raise SetupError(f"{folder} has lost its GGUF file. Delete the folder to fetch the model again.")
