PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-oldest-pydantic lint generate soak bench picture

demo: .venv/ready
	@$(BIN)/everwas demo

test: .venv/ready .venv/activitywatch/ready
	@tests/system-packages
	@$(BIN)/python -m compileall -q python_shim procedures tests
	$(BIN)/pytest -q -n 3 --dist worksteal -o faulthandler_timeout=900 -o faulthandler_exit_on_timeout=true $(ARGS)

test-oldest-pydantic: .venv/ready
	@tests/system-packages
	@$(BIN)/pip install --quiet --disable-pip-version-check --upgrade --target .venv/oldest-pydantic 'pydantic==2.11.0'
	PYTHONPATH=.venv/oldest-pydantic $(BIN)/pytest -q $(addprefix tests/python/test_,model_values.py typed_models.py changing_models.py)

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m procedures.render --check
	$(BIN)/python python_shim/generate_sync.py --check

generate: .venv/ready
	$(BIN)/python -m procedures.render
	$(BIN)/python python_shim/generate_sync.py

soak: .venv/ready
	EVERWAS_SOAK=1 $(BIN)/pytest -q -n 2 --durations=15 -m soaked $(ARGS)

bench: .venv/ready .venv/activitywatch/ready
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python -m tests.benchmarks $(ARGS)

picture: .venv/ready
	$(BIN)/python -m tests.support.picture
	$(BIN)/python -m tests.support.django_tutorial

.venv/ready: pyproject.toml
	@$(PYTHON) -c 'import ensurepip, tomllib' 2>/dev/null \
		|| { echo 'Install Python 3.11 or later with its venv module (Debian: apt install python3-venv).' >&2; exit 1; }
	@echo 'Setting up .venv' >&2
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

# The real ActivityWatch, for tests to compare with. Its pinned dependencies conflict with ours.
.venv/activitywatch/ready: | .venv/ready
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check aw-server==0.12.0 aw-core==0.5.18 aw-client==0.5.15 'peewee<4'
	@touch $@
