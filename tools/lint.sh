#!/usr/bin/env bash
# Usage: tools/lint.sh [--format]
# Checks all C and Python, or with --format rewrites them in the project's layout.
set -u
cd "$(dirname "$0")/.." || exit 2
. tools/steps.sh

files() { git ls-files --cached --others --exclude-standard -- "$@"; }
mapfile -t c_files < <(files '*.[ch]' '*.cpp' '*.cu')
mapfile -t python_source < <(files '*.py' '*.pyi' ':!tests/')
((${#c_files[@]})) || exit 2

if [ "${1-}" = --format ]; then
    clang-format -i "${c_files[@]}" && .venv/bin/ruff check --quiet --select I --fix &&
        .venv/bin/ruff format
    exit
fi

# Checks the files named on standard input with these compiler flags, and with $checks if it is set.
tidy() {
    xargs -P "$(getconf _NPROCESSORS_ONLN)" -I FILE \
        clang-tidy --quiet ${checks:+"--checks=$checks"} FILE -- -x c -I. -fno-caret-diagnostics "$@"
}

# Headers are checked through the sources that include them.
tidy_sources() {
    files '*.c' ':!runtime/' ':!examples/' ':!python/' |
        tidy -std=c11 -Iinclude -Isrc -D_XOPEN_SOURCE=700 -D_DEFAULT_SOURCE \
            -D_FILE_OFFSET_BITS=64 -DTEMPRA_HAVE_{JANSSON,JPEG,PNG,WEBP,LIBARCHIVE,ZLIB,MPI} \
            -isystem "$(mpicc --showme:incdirs | cut -d' ' -f1)"
}

# The other headers of kernels/vector are parts of these layers, and are checked through them.
tidy_kernels() {
    # Kernels are inlined with literal sizes. Seeing one alone, the analyzer assumes sizes that
    # contradict each other, and then finds parts of a tile unset.
    local unset_values=-clang-analyzer-core.CallAndMessage,-clang-analyzer-core.uninitialized.*
    local status=0
    files 'runtime/*.c' | tidy -std=c99 || status=1
    files 'kernels/'{common,cpu,library}'/*.h' runtime/host/host*.h kernels/vector/transcendental.h \
        ':!kernels/cpu/'{transpose.h,quantised_bytes.h,'attention*',product_lanes.h} |
        checks=$unset_values tidy -std=c99 || status=1
    if [ "$(uname -m)" = x86_64 ]; then
        echo kernels/vector/elementary.h | tidy -std=c99 -march=haswell || status=1
        printf '%s\n' kernels/cpu/{transpose,quantised_bytes,attention}.h kernels/library/trees.h |
            checks=$unset_values tidy -std=c99 -march=haswell || status=1
        echo kernels/vector/sse2.h | tidy -std=c99 || status=1
        echo kernels/vector/avx2.h | tidy -std=c99 -march=haswell || status=1
        echo kernels/vector/avx512.h | tidy -std=c99 -march=skylake-avx512 || status=1
    fi
    if [ "$(uname -m)" = aarch64 ] || command -v aarch64-linux-gnu-gcc >/dev/null; then
        printf '%s\n' kernels/vector/neon.h kernels/cpu/product_lanes.h |
            checks=$unset_values tidy -std=c99 --target=aarch64-linux-gnu || status=1
    fi
    if command -v arm-linux-gnueabihf-gcc >/dev/null; then
        echo kernels/vector/armv7.h | tidy -std=c99 --target=armv7a-linux-gnueabihf -mfpu=neon || status=1
    fi
    if [ -d /usr/include/wasm32-wasi ]; then
        echo kernels/vector/wasm.h | tidy -std=c99 --target=wasm32-wasi -msimd128 || status=1
    fi
    if command -v arm-none-eabi-gcc >/dev/null; then
        printf '%s\n' kernels/vector/helium.h runtime/harness/harness.c |
            tidy -std=c99 --target=arm-none-eabi -mcpu=cortex-m55 -mfloat-abi=hard \
                -DHARNESS_ON_BOARD -isystem /usr/lib/arm-none-eabi/include || status=1
    fi
    local opencl=(-std=c99 -D_XOPEN_SOURCE=700 -DCL_TARGET_OPENCL_VERSION=120)
    echo kernels/gpu/opencl.h | tidy "${opencl[@]}" || status=1
    echo runtime/host/mirror.h | tidy "${opencl[@]}" -include kernels/gpu/opencl.h || status=1
    echo kernels/gpu/cuda.h | tidy -x c++ -Itests/kernels/cuda || status=1
    printf '%s\n' kernels/gpu/{doubles,floats}.h | tidy -std=c99 || status=1
    echo kernels/vector/scalar.h | tidy -std=c99 || status=1
    return $status
}

tidy_extension() {
    files 'python/*.c' | tidy -std=c11 -Iinclude -DPy_LIMITED_API=0x030B0000 -DPY_SSIZE_T_CLEAN \
        -isystem "$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
}

# The examples include generated headers.
tidy_examples() {
    tools/build.sh build && build/tempra compile examples/digits/digits.onnx -o build/demo --grad pixels &&
        build/tempra compile examples/streaming/denoise.onnx -o build/demo &&
        build/tempra compile examples/streaming/denoise.onnx -o build/demo/state \
            --state state=next_state &&
        .venv/bin/python -c 'import onnx.parser, sys
onnx.save(onnx.parser.parse_model(sys.stdin.read()), "build/demo/smol.onnx")' <tests/chat_stand_in.txt &&
        build/tempra compile build/demo/smol.onnx -o build/demo --state past=present &&
        build/tempra compile examples/digits/digits.onnx -o build/demo/opencl --target opencl &&
        files 'examples/gpu/*.c' | tidy -std=c99 -Ibuild/demo/opencl &&
        build/tempra compile examples/firmware/digits_int8.onnx -o build/demo/firmware --name digits &&
        files 'examples/firmware/*.c' | tidy -std=c99 -Ibuild/demo/firmware &&
        files 'examples/*.c' ':!examples/'{gpu,firmware}/ |
        tidy -std=c11 -Ibuild/demo/state -Ibuild/demo &&
        files 'examples/*.cpp' | checks=-bugprone-exception-escape tidy -x c++ -Ibuild/demo
}

# Calls are read from the objects of a build.
check_layers() {
    tools/build.sh build && .venv/bin/python tools/check_layers.py . build
}

step "layers" check_layers
step "clang-format" clang-format --dry-run --Werror "${c_files[@]}"
step "ruff check" .venv/bin/ruff check
step "ruff format" .venv/bin/ruff format --check
step "mypy" .venv/bin/mypy "${python_source[@]}"
step "clang-tidy on the compiler and tests" tidy_sources
step "clang-tidy on kernels" tidy_kernels
step "clang-tidy on the Python extension" tidy_extension
step "clang-tidy on examples" tidy_examples
finish
