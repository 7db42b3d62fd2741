PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
DEMO := $(VENV)-demo
FIELD := $(VENV)-field
WHEELS := $(VENV)-wheels
ACTIONLINT := $(VENV)-actionlint
NEWEST_PYTHON ?= 3.14
NEWEST := $(VENV)-$(NEWEST_PYTHON)
RUNTIME := $(wildcard src/anyshape/_runtime/native/* src/anyshape/_runtime/binding/*)
# What the tests of the C library, the Java binding, arm64 and Windows run. Without these they are skipped.
SYSTEM_PACKAGES := cmake binutils default-jdk-headless qemu-user libc6-arm64-cross gdb
SYSTEM_PACKAGES += wine wine64 gcc-mingw-w64-x86-64-win32
# The tests of the web need Node 20.16, which is newer than some systems package. One that is installed stays.
SYSTEM_PACKAGES += $(if $(shell command -v node),,nodejs npm)
PROGRAMS := tests/models/test_stateful_programs.py

.PHONY: demo demo-web test test-slow test-programs test-python test-windows test-web test-field field lint bench bench-quantised bench-pipelines bench-web system-packages
.PHONY: wheels test-wheels lint-workflows

demo: $(DEMO)/.ready
	$(DEMO)/bin/python examples/demo.py

demo-web: $(DEMO)/.ready
	PYTHON=$(abspath $(DEMO))/bin/python node runtime/js/build.js
	cd examples/web && npm ci
	$(DEMO)/bin/python examples/web/compile_model.py
	$(DEMO)/bin/python examples/web/serve.py

test: lint system-packages
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal -q -rs

# Real models, and the full sweeps of operators and random graphs.
test-slow: SYSTEM_PACKAGES += pocketsphinx-testdata
test-slow: $(READY) system-packages
	$(BIN)/python -m pytest -m slow -q -rs $(addprefix --ignore ,$(PROGRAMS) tests/web tests/wheels)

# Random Python programs with state, against eager.
test-programs: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m slow -n auto -q $(PROGRAMS)

# The tests of capture, on the newest Python that is supported.
test-python: $(NEWEST)/.ready
	OMP_NUM_THREADS=1 $(NEWEST)/bin/python -m pytest -n auto --dist worksteal -q -rs tests/models/test_capture_*.py

$(NEWEST)/.ready: | $(NEWEST)/bin/python
$(NEWEST)/bin/python:
	python$(NEWEST_PYTHON) -m venv $(NEWEST) || micromamba create -qy -p $(abspath $(NEWEST)) -c conda-forge python=$(NEWEST_PYTHON) pip

# The C library and the Python package under Wine, with every model of tests/models/cases.
test-windows: $(READY) system-packages
	wine --version && x86_64-w64-mingw32-gcc -dumpversion && cmake --version && micromamba --version
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "slow or not slow" -n auto -q -rs tests/runtime/test_runtime_windows.py
	$(BIN)/python -m pytest -m slow -q -rs tests/wheels -k on_windows

# The sdist and a wheel for each platform, in dist/.
wheels: $(WHEELS)/.ready
	$(WHEELS)/bin/python scripts/wheels/build.py

$(WHEELS)/.ready: scripts/wheels/requirements.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -r $<
	touch $@

# Audits each wheel, and runs it in each Python that can run here.
test-wheels: SYSTEM_PACKAGES += musl-tools
test-wheels: $(READY) system-packages
	wine --version && qemu-aarch64 --version && musl-gcc -dumpversion && micromamba --version
	$(BIN)/python -m pytest -m slow -q -rs tests/wheels -k "not cases"

lint-workflows: $(ACTIONLINT)/bin/actionlint
	$< .github/workflows/*.yml

$(ACTIONLINT)/bin/actionlint:
	micromamba create -qy -p $(abspath $(ACTIONLINT)) -c conda-forge actionlint

# WebAssembly in Node and in Chromium: every model of tests/models/cases, the kernels, the demo and the npm package.
test-web: SYSTEM_PACKAGES += chromium
test-web: $(READY) system-packages
	node -e 'process.getBuiltinModule("node:fs")' && chromium --version
	$(BIN)/python -m pip install -q -e ".[web]"
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "slow or not slow" -q -rs tests/web
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "slow or not slow" -n auto -q -rs tests/kernel_library -k wasm

# What needs torchvision, timm, diffusers, ultralytics or torch_geometric.
test-field: $(FIELD)/.ready
	OMP_NUM_THREADS=1 $(FIELD)/bin/python -m pytest -m "slow or not slow" -n auto -q -rs tests/field

# Every architecture of four libraries against eager, for docs/models.md.
field: $(FIELD)/.ready
	OMP_NUM_THREADS=1 $(FIELD)/bin/python -m benchmarks.field --save

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.speed

# The first run builds llama.cpp and the peers' files. The Debian package has the recordings of speech.
bench-quantised bench-pipelines: SYSTEM_PACKAGES := pocketsphinx-testdata
bench-quantised: $(READY) system-packages
	$(BIN)/python -m pip install -q -e ".[bench]"
	$(BIN)/python -m benchmarks.int4
	$(BIN)/python -m benchmarks.tolerance

bench-pipelines: $(READY) system-packages
	$(BIN)/python -m pip install -q -e ".[bench]"
	$(BIN)/python -m benchmarks.encoding
	$(BIN)/python -m benchmarks.generation
	$(BIN)/python -m benchmarks.speech
	$(BIN)/python -m benchmarks.accelerate

bench-web: SYSTEM_PACKAGES := chromium
bench-web: $(READY) system-packages
	npm install --prefix benchmarks/web --ignore-scripts --no-package-lock --no-audit --no-fund
	PYTHON=$(BIN)/python node runtime/js/build.js
	$(BIN)/python -m benchmarks.web

system-packages:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1; then \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(SYSTEM_PACKAGES) >/dev/null; fi

# torch goes first, so that no other package pulls in a different version.
$(READY): EXTRA := dev
$(DEMO)/.ready: EXTRA := hub
$(FIELD)/.ready: EXTRA := field
$(NEWEST)/.ready: EXTRA := test
$(READY) $(DEMO)/.ready: TORCH := 2.13.0
$(FIELD)/.ready $(NEWEST)/.ready: TORCH := 2.14.1
$(READY) $(DEMO)/.ready $(FIELD)/.ready $(NEWEST)/.ready: pyproject.toml setup.py $(RUNTIME)
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q torch==$(TORCH)
	$(@D)/bin/python -m pip install -q -e ".[$(EXTRA)]"
	touch $@
