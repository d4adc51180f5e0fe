PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# More extras for `make test`, such as intel, whose runtime has half arithmetic.
EXTRAS ?=
comma := ,
# One worker more than the cores, since many tests wait for a deadline or a child. OpenBLAS's idle threads spin.
PYTEST := env OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1) --maxprocesses 4 --dist worksteal
MODELS_VENV := build/models-venv
LOWEST := build/lowest
LOWEST_TESTS := tests/test_terminal.py tests/db/test_database.py tests/db/test_store.py \
	tests/device/test_convolution.py tests/farm/test_cluster.py::test_dasks_tls_settings_are_honoured \
	tests/reports/test_exports.py $(wildcard tests/reports/test_html*.py) tests/reports/test_report.py \
	tests/selection/test_derive.py tests/search/test_search.py tests/sources/test_onnx.py \
	tests/sources/test_tflite.py

.PHONY: demo lint quick test test-acl test-desktop test-mobile test-models test-nodes test-quantised test-split test-windows shipped-table lowest runtime

# It tunes a small network in build/demo. A second run goes on from the results that are there.
demo: runtime
	$(BIN)/pip install -q --disable-pip-version-check onnx onnxruntime
	mkdir -p build/demo
	cd build/demo && export PATH="$(abspath $(BIN)):$$PATH" && \
	python ../../examples/small_network.py network.onnx && \
	tuner sweep network.onnx --time 90s && \
	tuner report && \
	tuner run network.onnx --compare

# The tests start hundreds of processes, which would each compile the sources if bytecode writing is off.
lint: $(VENV)/dev-$(EXTRAS) runtime
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q tuner kernels db reports

quick: lint
	$(PYTEST) -m 'not slow and not acl and not desktop and not mobile and not windows'
	@echo 'Left out: the tests marked slow, which build kernels, sweep or start servers. `make test` runs them.'

test: lint
	$(PYTEST)

# Downloads Debian's build of Arm Compute Library. On a CPU, that runs only under Intel's runtime.
test-acl: $(VENV)/dev-intel
	scripts/with-acl.sh $(BIN)/pytest -q -m acl tests/libraries tests/test_tutorials.py

# Downloads Debian 13's Mesa, with its compilers for Mali and Adreno. See docs/mobile.md.
test-mobile: $(VENV)/dev-$(EXTRAS)
	scripts/with-mesa.sh $(PYTEST) -m mobile tests/mobile

# Downloads the compilers for Intel's, AMD's and NVIDIA's GPUs. See docs/desktop.md.
test-desktop: $(VENV)/dev-$(EXTRAS) build/desktop/unpacked
	$(PYTEST) -m desktop tests/desktop

build/desktop/unpacked: | $(VENV)/installed
	NEWER=sid scripts/unpack-debian.sh $(abspath $(@D)) amd64 intel-ocloc libigc2 libigdfcl2 clang-22 libclc-22 rocm-device-libs-21
	$(BIN)/pip install -q --disable-pip-version-check --no-deps --target $(@D) 'nvidia-cuda-nvcc-cu12==12.9.*'
	touch $@

# Downloads Debian 13's Wine and mingw-w64, and a Python for Windows, and installs the wheel there.
test-windows: $(VENV)/dev-$(EXTRAS)
	scripts/with-wine.sh scripts/install-under-wine.sh $(BIN)/python
	scripts/with-wine.sh $(BIN)/pytest -q -m windows tests/windows

# Runs all of ONNX's node tests on every device. `make test` runs only a share of them on a device.
test-nodes: $(VENV)/dev-$(EXTRAS) runtime
	POCL_WORK_GROUP_SPECIALIZATION=0 $(BIN)/python -m tests.compiler.test_onnx_nodes

# Compares published models with ONNX Runtime on every device. The first run downloads PyTorch and the weights.
test-models: $(VENV)/dev-$(EXTRAS) runtime build/models/written
	$(BIN)/python -m benchmarks.real_model_errors build/models --device all

# Compares 8-bit models with their formats' plain kernels, step by step, on every device.
test-quantised: $(VENV)/dev-$(EXTRAS) runtime build/quantised/written
	$(BIN)/python -m benchmarks.quantised_errors build/quantised

build/quantised/written: benchmarks/quantised_models.py | $(MODELS_VENV)/installed
	$(MODELS_VENV)/bin/python -m benchmarks.quantised_models build/quantised
	touch $@

build/models/written: benchmarks/real_models.py | $(MODELS_VENV)/installed
	$(MODELS_VENV)/bin/python -m benchmarks.real_models build/models
	touch $@

# Only the model files of magika and openWakeWord are used, so their dependencies are left out.
$(MODELS_VENV)/installed:
	$(PYTHON) -m venv --clear $(MODELS_VENV)
	$(MODELS_VENV)/bin/pip install -q --disable-pip-version-check onnxruntime onnxscript scikit-learn timm torch transformers
	$(MODELS_VENV)/bin/pip install -q --disable-pip-version-check --no-deps magika==1.0.3 openwakeword==0.5.1
	touch $@

# Compares speech models, a detector and RapidOCR with ONNX Runtime on every device.
test-split: $(VENV)/dev-$(EXTRAS) runtime build/models/written build/split/installed
	PYTHONPATH=build/split $(BIN)/python -m benchmarks.split_models build/models

# The packages that carry the models come without their dependencies, which would bring PyTorch.
build/split/installed: | $(VENV)/installed
	$(BIN)/pip install -q --disable-pip-version-check --target $(@D) huggingface_hub
	$(BIN)/pip install -q --disable-pip-version-check --target $(@D) --no-deps \
		opencv-python-headless pyclipper rapidocr-onnxruntime==1.4.4 shapely silero-vad six
	touch $@

# ONNX Runtime's headers, which its wheels lack. Without them, the provider's tests from C are skipped.
build/onnxruntime:
	micromamba create -q -y -p $(abspath $@) -c conda-forge --no-deps 'onnxruntime-cpp=1.24.2=*cpu'

# Checks and times again the winners that a change to the kernels has made stale. If there are any, it needs an H100.
shipped-table: $(VENV)/installed
	$(BIN)/python -m benchmarks.refresh_table tuner/table/shipped/nvidia-h100-80gb-hbm3.json

# Quick tests that reach each dependency, at the lowest version that pyproject.toml allows.
lowest: $(LOWEST)/installed
	@sh scripts/ensure-runtime.sh $(LOWEST)/bin
	$(LOWEST)/bin/pytest -q $(LOWEST_TESTS)

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install -q --disable-pip-version-check uv hypothesis playwright pytest
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --resolution lowest-direct -e '.[farm,onnxruntime,postgres,tflite]'
	touch $@

runtime: $(VENV)/installed
	@sh scripts/ensure-runtime.sh $(BIN)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -e .
	touch $@

$(sort $(VENV)/dev-$(EXTRAS) $(VENV)/dev-intel): $(VENV)/installed
	$(BIN)/pip install -q --disable-pip-version-check -e '.[$(patsubst %$(comma),%,dev$(comma)$(@:$(VENV)/dev-%=%))]'
	touch $@
