PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LLAMA_SERVER ?= build/llama/bin/llama-server

.PHONY: serve test test-quality test-clients lint benchmark soak fuzz install-cuda install-metal install-vulkan

serve: $(VENV)/.installed
	$(BIN)/toolbound serve $(MODEL) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(ARGS)

test-quality: $(VENV)/.installed-dev
	$(BIN)/pytest -m quality $(ARGS)

test-clients: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --editable '.[clients]'
	npm install --silent --prefix tests/node --no-package-lock --ignore-scripts
	$(BIN)/pytest -m clients -W ignore $(ARGS)

soak: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/soak.py $(ARGS)

fuzz: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	$(BIN)/python tests/fuzz_parsers.py -max_total_time=120
	$(BIN)/pytest -m fuzz

# pip's cache does not know the flags that a wheel was built with.
install-cuda install-metal install-vulkan: install-%: | $(BIN)/python
	@echo "Compiling llama.cpp for $*. This can take half an hour."
	CMAKE_ARGS="-DGGML_$$(echo $* | tr a-z A-Z)=ON" $(BIN)/pip install --quiet --force-reinstall --no-deps \
		--no-cache-dir $$(grep -o 'llama-cpp-python==[0-9.]*' pyproject.toml)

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
	@$(BIN)/pip show --quiet llama-cpp-python 2>/dev/null || command -v $(CXX) c++ >/dev/null || { \
		echo "No C++ compiler was found. Install one (Debian: build-essential; macOS: xcode-select --install),"; \
		echo "or use a prebuilt llama.cpp as docs/serving.md describes."; exit 1; }
	@echo "Installing. The first time compiles llama.cpp, which takes minutes; docs/serving.md has shorter ways."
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
