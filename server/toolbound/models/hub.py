"""Downloads from the Hugging Face hub."""

import hashlib
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from toolbound.errors import SetupError


class Refused(SetupError):
    """The hub answered that the repository is not there, or not for this user."""


def explain(repository: str, error: Exception) -> SetupError:
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return Refused(
            f"The hub refused {repository} (HTTP {error.response.status_code}). "
            "Check the name; a gated or private repository needs HF_TOKEN."
        )
    return SetupError(f"Cannot download {repository}: {' '.join(str(error).split())}")


def list_files(repository: str) -> list[RepoFile]:
    return [item for item in HfApi().list_repo_tree(repository, recursive=True) if isinstance(item, RepoFile)]


def download(repository: str, file: RepoFile, folder: Path) -> Path:
    """Fetches a file into `folder`, resuming an earlier attempt. The name appears only once it is whole."""
    target = folder / Path(file.path).name
    if target.exists() and _is_intact(target, file):
        return target
    cached = try_to_load_from_cache(repository, file.path)
    if isinstance(cached, str) and cached.endswith(".safetensors") and _is_intact(Path(cached), file):
        target.unlink(missing_ok=True)
        target.symlink_to(cached)  # only until the import ends
        return target
    # hf_hub_download discards a partial file when its process ends, so it cannot resume.
    partial = target.with_name(target.name + ".partial")
    if partial.exists() and partial.stat().st_size > file.size:
        partial.unlink()
    with partial.open("ab") as stream:
        http_get(
            hf_hub_url(repository, file.path),
            stream,
            resume_size=stream.tell(),
            headers=build_hf_headers(),
            expected_size=file.size,
            displayed_filename=target.name,
        )
    if not _is_intact(partial, file):
        partial.unlink()
        raise SetupError(
            f"{file.path} from {repository} did not match its checksum. Start again to refetch it."
        )
    return partial.replace(target)


def _is_intact(path: Path, file: RepoFile) -> bool:
    if path.stat().st_size != file.size:
        return False
    if file.lfs is None:
        return True
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.lfs.sha256
