# The front door. CMake does the work, in build/.
#
#   make                   build/bin/effnet
#   make demo [DATA=dir]   fine-tune EfficientNet-B0 on synthetic phantoms, or on your images
#   make test              build and run the tests
#   make lint              clang-format, clang-tidy, ruff and mypy
#   make install [PREFIX=dir]
#
# CMAKE_FLAGS passes options on, as in: make CMAKE_FLAGS=-DEFFNET_CUDA=OFF

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
configure = cmake -S . -B $(BUILD) -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING $(CMAKE_FLAGS)

.PHONY: all demo test lint install clean
.NOTPARALLEL:

all:
	@cmake/install-packages build
	@$(configure)
	@cmake --build $(BUILD) -j $(JOBS) --target effnet

demo: all
	$(BUILD)/bin/effnet demo $(if $(DATA),"$(DATA)")

test:
	@cmake/install-packages build test
	@$(configure) -DEFFNET_TESTS=ON
	@cmake --build $(BUILD) -j $(JOBS)
	OMP_WAIT_POLICY=passive ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

lint:
	@cmake/install-packages build test lint
	JOBS=$(JOBS) .ci/lint
	.ci/lint-python

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

clean:
	rm -rf $(BUILD)
