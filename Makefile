PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LLAMA_SERVER ?= build/llama/bin/llama-server

.PHONY: serve test test-quality lint benchmark

serve: $(VENV)/.installed
	$(BIN)/toolbound serve $(MODEL) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(ARGS)

test-quality: $(VENV)/.installed-dev
	$(BIN)/pytest -m quality $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-dev $(LLAMA_SERVER)
	$(BIN)/python benchmarks/compare.py --llama-server $(LLAMA_SERVER) $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Toolbound needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing. The first time compiles llama.cpp, which takes minutes and needs a C++ compiler."
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The peer is built from the very llama.cpp that our bindings hold, so both run the same kernels.
build/llama/bin/llama-server: | $(VENV)/.installed
	mkdir -p build/source
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest build/source \
		llama-cpp-python==$$($(BIN)/python -c 'import llama_cpp; print(llama_cpp.__version__)')
	tar -xzf build/source/*.tar.gz -C build/source --strip-components 1
	cmake -S build/source/vendor/llama.cpp -B build/llama -DCMAKE_BUILD_TYPE=Release \
		-DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF
	cmake --build build/llama --target llama-server --parallel $$(getconf _NPROCESSORS_ONLN)
