#!/usr/bin/env bash
# Builds llama.cpp for CUDA without a network, runs the engine's tests on it, and times a pass of 1 to 32 tokens.
#
#   benchmarks/gpu_check.sh fetch   on a machine with a network and the same Python: fills build/offline
#   benchmarks/gpu_check.sh         on the machine with the GPU; CMAKE_ARGS chooses another backend
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" = fetch ]; then
    exec python3 -m pip download --quiet --dest build/offline '.[dev]' hatchling editables 'scikit-build-core[pyproject]' cmake ninja
fi
python3 -m venv build/gpu
CMAKE_ARGS="${CMAKE_ARGS:--DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=native}" \
    build/gpu/bin/pip install --quiet --no-index --no-cache-dir --find-links build/offline --editable '.[dev]'
build/gpu/bin/pytest tests/test_cache.py
PYTHONPATH=tests build/gpu/bin/python benchmarks/pass_times.py "$@"
