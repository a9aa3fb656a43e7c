PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo lint test image programs slow simulation differential gate faults soak benchmark gangs packing queues rebalance neighbours manifest lock

install: $(READY)

$(READY): setup.cfg requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	$(BIN)/berth demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses=3 --dist=loadfile

# The long runs. ARGS passes flags on, as in `make faults ARGS="--seed 7"`.
slow: $(READY)
	$(BIN)/pytest -o 'python_files=slow_*.py' $(ARGS)

simulation: $(READY)
	$(BIN)/python -m tests.system --seeds 10000 $(ARGS)

differential: $(READY)
	$(BIN)/python -m tests.differential --pods 20000 $(ARGS)

gate: $(READY)
	$(BIN)/python -m tests.gate $(ARGS)

faults: $(READY)
	$(BIN)/python -m tests.faults $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.faults.soak --minutes 60 $(ARGS)

benchmark: $(READY)
	BERTH_PROGRAMS="$(PROGRAMS)" $(BIN)/python -m benchmarks $(ARGS)

gangs: $(READY)
	$(BIN)/python -m benchmarks.gangs $(ARGS)

neighbours: $(READY)
	$(BIN)/python -m benchmarks.neighbours $(ARGS)

rebalance: $(READY)
	$(BIN)/python -m benchmarks.rebalance $(ARGS)

queues: $(READY)
	$(BIN)/python -m benchmarks.queues $(ARGS)

packing: $(READY)
	$(BIN)/python -m benchmarks.packing $(ARGS)

# Needs Buildah. ARGS goes to `buildah build`, as in ARGS="--build-arg BASE=my-python".
image: $(READY)
	buildah build --tag localhost/berth:test $(ARGS) .
	$(BIN)/pytest tests/deploy/in_image.py

# PROGRAMS is a folder with Cluster Autoscaler, Kueue, JobSet and LeaderWorkerSet, as docs/autoscalers.md describes.
programs: $(READY)
	BERTH_PROGRAMS="$(PROGRAMS)" $(BIN)/pytest tests/autoscalers/with_programs.py $(ARGS)

manifest: $(READY)
	$(BIN)/python deploy/render.py

lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet --editable '.[sandbox,dev]'
	echo '# The development environment, pinned. Renew with `make lock`.' > requirements-dev.txt
	build/lock/bin/pip freeze --exclude-editable >> requirements-dev.txt
