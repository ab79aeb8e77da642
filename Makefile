# Each target sets up what it needs in $(VENV). Choose an interpreter with `make test PYTHON=python3.13`.
PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python
PYTEST = $(RUN) -m pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all test-kernels lint docs package gpu-report bench bench-all cold-start accuracy growth learning figures

demo: $(VENV)/with-sklearn
	$(RUN) -m examples.demo

test: $(VENV)/with-test
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/with-test
	$(PYTEST) $(ARGS)

test-kernels: $(VENV)/with-test
	GAUSSJAX_TEST_OPTIMIZED=1 $(PYTEST) tests/linalg/test_backends.py tests/state_space/test_inference.py \
		-k "test_backends or hard_models or second_derivatives" $(ARGS)

lint: $(VENV)/with-dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/with-dev
	$(RUN) -m mkdocs build --strict

package: $(VENV)/with-dev
	bash .ci/package $(RUN)

# In an environment of its own, because JAX's CUDA plugin prints errors wherever there is no GPU.
gpu-report:
	$(MAKE) VENV=$(VENV)-cuda $(VENV)-cuda/with-gpu-report
	$(VENV)-cuda/bin/python -m benchmarks.gpu_report $(ARGS)

bench: $(VENV)/with-bench
	$(RUN) -m benchmarks $(ARGS)

bench-all: $(VENV)/with-bench
	$(RUN) -m benchmarks --all $(ARGS)

cold-start: $(VENV)/with-bench
	$(RUN) -m benchmarks.cold_start

accuracy: $(VENV)/with-bench
	$(RUN) -m benchmarks.accuracy
	$(RUN) -m benchmarks.state_space_accuracy

growth learning: $(VENV)/with-bench
	$(RUN) -m benchmarks.$@

figures: $(VENV)/with-test
	$(RUN) -m tests.test_docs

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(RUN) -m pip install --quiet --editable ".[$*]"
	touch $@
