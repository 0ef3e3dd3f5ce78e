# The default `python3` may be a version for which ONNX Runtime has no build.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PROTO := protos/fewpick/v1/fewpick.proto

.PHONY: demo test test-label-studio lint stubs

demo: .venv/.demo
	$(BIN)/python examples/demo.py $(if $(IMAGES),"$(IMAGES)")

# Many tests wait for a subprocess or a timeout, so there are more workers than two cores.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=3 --dist=loadgroup

# Label Studio pins many packages, so it gets an environment of its own.
test-label-studio: .venv/.dev .venv-label-studio/bin/label-studio
	$(BIN)/pytest -m label_studio

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.13 check --error-on-warnings

# Generated stubs require their compiler's grpcio and protobuf versions, so raise those minimums in pyproject.toml too.
stubs: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. --grpc_python_out=. $(PROTO)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp file for each extra that is installed.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv-label-studio/bin/label-studio:
	$(PYTHON) -m venv .venv-label-studio
	.venv-label-studio/bin/pip install --quiet "label-studio~=1.23"
	# The release that it pins cannot be imported on Python 3.14.
	.venv-label-studio/bin/pip install --quiet --upgrade --no-deps django-environ
