name: Test and build

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  TORCH: torch==2.13.0
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

jobs:
  # The default tests, on a build from source.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        python: ["3.11"]
        include:
          - { os: ubuntu-24.04, python: "3.12" }
          - { os: ubuntu-24.04, python: "3.13" }
          - { os: ubuntu-24.04, python: "3.14" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      OMP_NUM_THREADS: 1
      PYTHONUTF8: 1 # for the tests' own files; the checks of the wheels run without it
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.os == 'ubuntu-24.04'
        run: sudo make system-packages
      - run: python -m pip install "$TORCH" --index-url "$TORCH_INDEX"
      - run: python -m pip install -e ".[dev]"
      - if: matrix.python == '3.11'
        run: ruff check . && ruff format --check . && mypy
      - run: python -m pytest -n auto --dist worksteal -q -rs

  # Every wheel, and models with code for every system, are built on one machine.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make wheels
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist
      - run: python -m pip install "$TORCH" --index-url "$TORCH_INDEX"
      - run: python -m pip install ".[hub]" pytest
      - run: PYTHONPATH=tests python -m wheels.preparing checks arm64 windows-x86-64-avx2 macos-arm64
      - uses: actions/upload-artifact@v5
        with:
          name: checks
          path: checks

  wheel:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Run with numpy alone
        run: |
          python -m pip download --no-index --no-deps --only-binary :all: --find-links dist --dest chosen anyshape
          python -m pip install chosen/*.whl pytest
          python -m pytest checks/check_running.py
      - name: Compile
        run: |
          python -m pip install "$TORCH" --index-url "$TORCH_INDEX"
          python -m pip install "$(echo chosen/*.whl)[torch,onnx,pipeline]"
          anyshape --version
          python -m pytest checks

  # In a container of its own, since actions do not run in Alpine on arm64.
  alpine:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v6
      - run: |
          docker run --rm --volume "$PWD:/work" --workdir /work "python:${{ matrix.python }}-alpine" sh -ec '
            python -m pip install dist/*musllinux*"$(uname -m)".whl pytest
            python -m pytest checks/check_running.py'
