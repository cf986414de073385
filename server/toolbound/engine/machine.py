"""Defaults that follow from the machine."""

import platform
import shutil
from pathlib import Path

import loky
import psutil

LARGEST_DEFAULT_CONTEXT = 32768
_CONTEXT_STEP = 256  # llama.cpp rounds the cache up to a multiple of this
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def usable_cores() -> int:
    """Physical cores, within the process's affinity and its container's quota."""
    return int(loky.cpu_count(only_physical_cores=True))


def free_memory() -> int:
    """Available bytes. psutil reports the host's, which a container may not be allowed to use."""
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())])


def likely_gpu() -> str | None:
    """The llama.cpp backend that would suit a GPU which seems to be here."""
    if shutil.which("nvidia-smi") and Path("/dev/nvidiactl").exists():
        return "cuda"
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        return "metal"
    return "vulkan" if Path("/dev/kfd").exists() else None


def default_context(trained: int, bytes_per_token: int, free_bytes: int) -> int:
    affordable = free_bytes // 2 // bytes_per_token // _CONTEXT_STEP * _CONTEXT_STEP
    return min(trained, LARGEST_DEFAULT_CONTEXT, max(affordable, _CONTEXT_STEP))
