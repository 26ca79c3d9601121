# The front door. CMake does the work, in build/.
#
#   make                   build/bin/effnet
#   make demo [DATA=dir]   fine-tune EfficientNet-B0 on synthetic phantoms, or on your images
#   make test              build and run the tests
#   make ptx               build/bin/effnet_ptx, the command on a simulated card
#   make lessons           build the lessons, as build/bin/lesson_*, and draw their figures in build/figures
#   make kernel FILE=my.cu check your depthwise kernel, count its costs and, on a GPU, time it against cuDNN
#   make python            the Python package, to import from build/python
#   make lint              clang-format, clang-tidy, ruff and mypy
#   make install [PREFIX=dir]
#   make package           a .deb and a CPU-only tarball, in build/packages
#   make wheel             the Python package with all that it needs, in build/packages
#
# CMAKE_FLAGS passes options on, as in: make CMAKE_FLAGS=-DEFFNET_CUDA=OFF

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
install-packages = cmake/install-packages cmake build optional
# Packages have code for every supported card, unless CUDAARCHS chooses.
all-cards = -DCMAKE_CUDA_ARCHITECTURES="$${CUDAARCHS:-75-real;80-real;90}"
configure = cmake -S . -B $(BUILD) -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING -UEFFNET_MY_KERNEL $(CMAKE_FLAGS)
tools = $(BUILD)/python-tools
with-python = -DEFFNET_PYTHON=ON -DPython_EXECUTABLE="$(abspath $(tools))/bin/python" $(CMAKE_FLAGS)
pack = cmake -S . -B $(BUILD)/$(1) -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING $(2) $(CMAKE_FLAGS) && \
	cmake --build $(BUILD)/$(1) -j $(JOBS) && cpack -G $(1) --config $(BUILD)/$(1)/CPackConfig.cmake -B $(BUILD)/packages

.PHONY: all demo test ptx lessons kernel python python-tools lint install package wheel clean
.NOTPARALLEL:

all:
	@$(install-packages)
	@$(configure)
	@cmake --build $(BUILD) -j $(JOBS) --target bin/effnet

demo: all
	$(BUILD)/bin/effnet demo $(if $(DATA),"$(DATA)")

test: python-tools
	@$(install-packages) test
	@$(configure) -DEFFNET_TESTS=ON $(with-python)
	@cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

ptx:
	@$(install-packages) test
	@$(configure) -DEFFNET_TESTS=ON
	@grep -qx 'EFFNET_CUDA:BOOL=ON' $(BUILD)/CMakeCache.txt || { echo "This needs nvcc, and the build has no CUDA."; exit 1; }
	@cmake --build $(BUILD) -j $(JOBS) --target effnet_ptx

lessons:
	@$(install-packages) test
	@$(configure) -DEFFNET_TESTS=ON
	@cmake --build $(BUILD) -j $(JOBS) --target lessons
	@for lesson in $(BUILD)/bin/lesson_[1-7]_*; do $$lesson || exit; done

# A simulated card comes first, as it catches races and stray indices that a real one would let pass. The host shim
# serves where there is no nvcc, or where the interpreter lacks an instruction and ends with status 3.
run-lesson = cmake --build $(BUILD) -j $(JOBS) --target $(1) && $(BUILD)/bin/$(1)
kernel:
	@$(if $(FILE),test -f "$(FILE)" || { echo "There is no file $(FILE). Copy apps/lessons/ladder/my_kernel.cu to start one."; exit 1; })
	@$(install-packages) test
	@$(configure) -DEFFNET_TESTS=ON -DEFFNET_MY_KERNEL="$(if $(FILE),$$(realpath "$(FILE)"))"
	@status=3; if grep -qx 'EFFNET_CUDA:BOOL=ON' $(BUILD)/CMakeCache.txt; then $(call run-lesson,lesson_8_ladder_ptx); status=$$?; fi; \
	if [ $$status = 3 ]; then $(call run-lesson,lesson_8_ladder_shim); else exit $$status; fi
	@if ! nvidia-smi -L >/dev/null 2>&1; then echo "There is no NVIDIA card here, so nothing is timed."; \
	elif ! grep -qx 'EFFNET_CUDA:BOOL=ON' $(BUILD)/CMakeCache.txt; then echo "This build has no CUDA, so nothing is timed."; \
	else $(call run-lesson,lesson_8_ladder); fi

python-tools:
	@$(install-packages) python
	@cmake/python-tools $(tools) -r tests/apps/python/requirements.txt

python: python-tools
	@$(configure) $(with-python)
	@cmake --build $(BUILD) -j $(JOBS) --target effnet_python_stubs

# mypy reads the stubs, which are written from the built package.
lint:
	@$(install-packages) test lint
	BUILD=$(BUILD) JOBS=$(JOBS) .ci/lint
	@$(MAKE) --no-print-directory python
	BUILD=$(BUILD) .ci/lint-python

install: all
	@cmake --build $(BUILD) -j $(JOBS) --target effnet_installed
	cmake --install $(BUILD) --prefix "$(PREFIX)"

# The tarball and the wheel bring their own libraries. But not MPI, which must be the cluster's own.
package:
	@$(install-packages) package
	$(call pack,DEB,-DCMAKE_INSTALL_PREFIX=/usr $(all-cards))
	$(call pack,TGZ,-DEFFNET_CUDA=OFF -DEFFNET_MPI=OFF -DEFFNET_PORTABLE=ON)

wheel:
	@$(install-packages) python
	@CMAKE_ARGS=$(all-cards)" -DEFFNET_MPI=OFF $(CMAKE_FLAGS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) cmake/make-wheel $(BUILD)

clean:
	rm -rf $(BUILD)
