PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo lint test image node alerts programs slow simulation differential gate faults soak benchmark endings reclaim gangs packing queues rebalance neighbours manifest dist lock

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

endings: $(READY)
	$(BIN)/python -m benchmarks.endings $(ARGS)

reclaim: $(READY)
	$(BIN)/python -m benchmarks.reclaim $(ARGS)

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
image:
	buildah build --tag localhost/berth:test $(ARGS) .

# These two take their programs from the folder PROGRAMS, or else from PATH. docs/development.md lists them.
node alerts: export PATH := $(if $(PROGRAMS),$(abspath $(PROGRAMS)):)$(PATH)

node: alerts image
	$(BIN)/python -m tests.node

alerts: $(READY)
	$(BIN)/pytest tests/deploy/with_promtool.py

# PROGRAMS is a folder with Cluster Autoscaler, Kueue, JobSet and LeaderWorkerSet, as docs/autoscalers.md describes.
programs: $(READY)
	BERTH_PROGRAMS="$(PROGRAMS)" $(BIN)/pytest tests/autoscalers/with_programs.py $(ARGS)

manifest: $(READY)
	$(BIN)/python deploy/render.py

# What a release publishes beside its image, as in `make dist IMAGE=registry.example.com/berth:0.3.0`.
dist: $(READY)
	rm -rf dist build/lib
	$(BIN)/python deploy/render.py "$(IMAGE)" dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet --editable '.[sandbox,dev]'
	echo '# The development environment, pinned. Renew with `make lock`.' > requirements-dev.txt
	build/lock/bin/pip freeze --exclude-editable >> requirements-dev.txt
