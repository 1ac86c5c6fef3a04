# The everyday commands. CMake does the building; docs/development.md describes each one.
.PHONY: all demo bench test lint format coverage clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all:
	@tools/packages.sh build
	@tools/build.sh build

demo: all
	build/tempra compile examples/digits/digits.onnx -o build/demo
	$(CC) -O2 -I build/demo examples/digits/main.c build/demo/digits.c -lm -o build/demo/digits
	build/demo/digits examples/digits/held_out.txt

# A third of the tests in Python, to stay within ten minutes on two cores. 1 runs them all.
test: export TEMPRA_PYTEST_SAMPLE ?= 3
test:
	@tools/packages.sh build python test
	@tools/venv.sh
	@tools/build.sh build-test -DTEMPRA_TESTS=ON -DTEMPRA_PYTHON=ON \
	    -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
	@tools/test.sh build-test

bench: all
	@bench/run.sh

lint:
	@tools/packages.sh build python lint
	@tools/venv.sh
	@tools/lint.sh

format:
	@tools/packages.sh build python lint
	@tools/venv.sh
	@tools/lint.sh --format

coverage:
	@tools/packages.sh build python test
	@tools/venv.sh
	@tools/build.sh build-coverage -DTEMPRA_TESTS=ON -DCMAKE_BUILD_TYPE=Debug \
	    -DCMAKE_C_COMPILER=gcc "-DCMAKE_C_FLAGS=--coverage -fprofile-update=atomic"
	@find build-coverage -name '*.gcda' -delete
	@tools/test.sh build-coverage
	.venv/bin/gcovr --filter src/ --txt - --html-details build-coverage/coverage.html build-coverage

clean:
	rm -rf build build-*/ .mypy_cache .pytest_cache .ruff_cache
