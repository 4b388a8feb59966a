PYTHON ?= python3
NATIVE := $(wildcard torch_tfrecord/_native/*/*.[ch])

.PHONY: demo test quick lint docs bench cross wine clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py $(if $(DATA),--data "$(DATA)")

test: .venv-test/ready
	.venv-test/bin/python -m pytest -n auto --maxprocesses 4 $(ARGS)

quick: .venv-test/ready
	.venv-test/bin/python -m pytest -n auto --maxprocesses 4 -m "not slow" $(ARGS)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports --no-cache

docs: .venv-docs/ready
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" mkdocs build --site-dir build/site

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

cross:
	platforms/run compile
	platforms/run aarch64 $(ARGS)

wine:
	platforms/run windows $(ARGS)

# Each target has its own environment, installed again when a requirement or the C changes.
.venv-%/ready: requirements/%.txt requirements/pins.txt pyproject.toml setup.py $(NATIVE)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@

clean:
	rm -rf .venv-* .tools .platforms build demo-output torch_tfrecord/_native/*.so
