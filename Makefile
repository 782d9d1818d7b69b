# Each target makes the environment that it needs.
PYTHON ?= python3
DEVELOPMENT_PYTHON := $(shell cat .python-version)
SLICER_PYTHON := 3.12
PYTEST := -m pytest -n auto --dist loadfile
CORE := Testing/core CrossTrack/crosstrack
# What depends most on library versions: the readers, the solvers, and the commands that process images.
OLDEST := Testing/core/io Testing/core/data CrossTrack/crosstrack Testing/core/tracking/paper/test_solvers.py \
	Testing/core/tracking/fusion/test_components.py Testing/core/live/test_live_replies.py $(wildcard Testing/core/*/test_*command*.py)

# The test environments are installed without bytecode, since most of their modules are never imported.
unexport PYTHONDONTWRITEBYTECODE

# uv finds that version of Python, or downloads it. pyenv shows it only the version that is selected.
venv = PYENV_VERSION=$(1) .venv-uv/bin/uv run --no-project --python $(1) python -m venv --clear $(@D)

.PHONY: demo test test-core test-slicer test-oldest test-desktop test-environments lint benchmark

demo: .venv/.ready
	.venv/bin/crosstrack demo --out demo

test: test-core test-slicer

test-core: .venv-test/.ready
	.venv-test/bin/python $(PYTEST) $(CORE)

test-slicer: .venv-slicer-5.12/.ready
	.venv-slicer-5.12/bin/python $(PYTEST) Testing/slicer

test-oldest: .venv-slicer-5.10/.ready
	.venv-slicer-5.10/bin/python $(PYTEST) -m "not newest" $(OLDEST)

# Runs both tutorials in a desktop Slicer, and replaces their screenshots. See docs/validation/slicer.md.
test-desktop:
	"$(or $(SLICER),$(error Set SLICER to Slicer's executable))" --no-splash --disable-settings --ignore-slicerrc \
		--additional-module-paths "$(CURDIR)/CrossTrack" "$(CURDIR)/SRSDP" --python-script "$(CURDIR)/Testing/desktop/main.py"

test-environments: .venv-test/.ready .venv-slicer-5.12/.ready .venv-slicer-5.10/.ready

# Types are checked against Slicer's libraries: on NumPy 2.6's stubs, mypy takes minutes instead of seconds.
lint: .venv-test/.ready .venv-slicer-5.12/.ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy --python-version $(SLICER_PYTHON) --python-executable .venv-slicer-5.12/bin/python

# `make benchmark ONLY="biplane contour"` runs some.
benchmark: .venv-benchmark/.ready .venv-slicer-5.12/.ready
	PYTHONPATH=Testing .venv-benchmark/bin/python -m benchmarks --slicer-python "$(CURDIR)/.venv-slicer-5.12/bin/python" $(ONLY)

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.venv-uv/.ready: .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile uv
	touch $@

.venv-test/.ready: pyproject.toml .venv-uv/.ready
	$(call venv,$(DEVELOPMENT_PYTHON))
	$(@D)/bin/pip install --quiet --no-compile --editable ".[test]"
	touch $@

.venv-slicer-%/.ready: Testing/slicer-%.txt pyproject.toml .venv-uv/.ready
	$(call venv,$(SLICER_PYTHON))
	$(@D)/bin/pip install --quiet --no-compile --requirement $< --editable .
	touch $@

# The CSRT peer is in OpenCV's contrib build only, and the two builds overwrite each other's files.
.venv-benchmark/.ready: pyproject.toml .venv-uv/.ready
	$(call venv,$(DEVELOPMENT_PYTHON))
	$(@D)/bin/pip install --quiet --editable ".[test]" itk-elastix
	$(@D)/bin/pip uninstall --quiet --yes opencv-python-headless
	$(@D)/bin/pip install --quiet opencv-contrib-python-headless
	touch $@
