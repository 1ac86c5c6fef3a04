#!/usr/bin/env bash
# Usage: tests/conformance.sh least|quick|full|newest TEMPRA PYTHON [OPTION...]
# Runs ONNX's backend cases, which PYTHON's onnx package holds, and the table of shapes through
# `tempra test`. TEMPRA_TEST_TARGETS replaces the main targets, and OPTIONs go to every run.
set -u
if (($# < 3)) || [[ $1 != least && $1 != quick && $1 != full && $1 != newest ]]; then
    sed -n '2s/^# //p' "$0" >&2
    exit 2
fi
level=$1 tempra=$2 python=$3
shift 3
options=("$@")
root=$(dirname "$0")/..
. "$root/tools/steps.sh"

data=$("$python" -c 'import onnx, sys
if onnx.__version__ != "1.22.0":
    sys.exit(f"the cases are those of onnx 1.22.0, but this Python has {onnx.__version__}")
print(onnx.__path__[0])')/backend/test/data || exit 2
backend=("$data"/{node,simple,pytorch-converted,pytorch-operator})
shapes=$root/tests/kernels.shapes
models=$root/../shared/models
warnings="-std=c99 -Wall -Wextra -Werror"

# Usage: check NAME ARGUMENT...
check() {
    step "$1" "$tempra" test --expectations "$root/tests/expectations.txt" "${@:2}" "${options[@]}"
}

check_gradients() {
    step "$1" "$tempra" test --grad --expectations "$root/tests/gradient_expectations.txt" \
        "${@:2}" "${options[@]}"
}

# For CI, where the full level builds every case anyway.
least() {
    check "a small sample of backend cases and shapes" "${backend[@]}" "$shapes" --sample 25
}

# A run whose only target is missing fails, but one that has another merely skips it. So a
# developer's machine needs no cross compilers for this level, while CI needs them for the next.
quick() {
    check "a sample of backend cases and shapes" "${backend[@]}" "$shapes" --sample 12
    check_gradients "a sample of gradients" "${backend[@]}" "$shapes" --sample 40
    check "a sample on other targets" "${backend[@]}" "$shapes" --sample 60 \
        --target "c;x86-64-v3;aarch64;cortex-m4"
    check "a sample through saved libraries" "${backend[@]}" --sample 60 --shared --target native
}

# Each path, on the kind of processor that takes it.
portable() {
    local cases=("${backend[@]}" "$shapes" --target portable) arm="aarch64-linux-gnu-gcc -static $warnings"
    check "portable on this processor" "${cases[@]}" --sample 53 --cc "${CC:-cc} $warnings"
    check "portable as plain C" "${cases[@]}" --sample 47 \
        --cc "${CC:-cc} -O0 -pedantic $warnings -DTEMPRA_PLAIN_C"
    check "portable on a Cortex-A53" "${cases[@]}" --sample 59 --cc "$arm" \
        --runner "qemu-aarch64 -cpu cortex-a53"
    check "portable on the newest AArch64" "$shapes" --target portable -k quantised --sample 3 \
        --cc "$arm" --runner "qemu-aarch64 -cpu max"
    [ "$(uname -m)" = x86_64 ] || return
    check "portable on a Haswell" "${cases[@]}" --sample 61 --cc "clang $warnings -DTEMPRA_NO_AVX512" \
        --runner "qemu-x86_64 -cpu Haswell"
    check "portable on the first x86-64" "${cases[@]}" --sample 67 --cc "cc -DTEMPRA_NO_AVX512" \
        --runner "qemu-x86_64 -cpu qemu64"
}

# It interprets the kernels, and would take seconds over most shapes of the table.
under_oclgrind() {
    local runner=(--target opencl --runner "$root/tests/kernels/run_oclgrind")
    check "a sample of backend cases under Oclgrind" "${backend[@]}" --sample 100 "${runner[@]}"
    check "small shapes under Oclgrind, in groups of 64" "${runner[@]}" --device-limit threads=64 \
        'gemm[17x5x19-f32-bias-relu-free-const]' 'gemm[3x5x400-f32]' \
        'gemm[5x9x7-f32-const-quantised]' 'conv[1x30x3x3-o5-k3-p1-f32-bias-free-const]' \
        'conv[1x3x5x4-o6-k3-s2-p1-f32]' 'depthwise[1x5x6x7-k3-p1-f32-const-large_tiles]' \
        'attention[1x5x9x8x66-f32-causal]'
}

# The newest onnx has an environment of its own, which borrows whatever else it can from PYTHON's.
generate_newest_cases() {
    local purelib='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$python" -m venv --without-pip "$1/venv" &&
        "$python" -c "$purelib" >"$("$1/venv/bin/python" -c "$purelib")/borrowed.pth" &&
        "$1/venv/bin/python" -m pip install --quiet --no-compile --upgrade onnx &&
        "$1/venv/bin/python" "$root/tests/newest_cases.py" "$data/node" "$1/cases"
}

# Errata reach the project here, since onnx corrects cases without a new opset.
newest() {
    local folder known=(--expectations "$root/tests/newest_expectations.txt")
    folder=$(mktemp -d)
    step "generating the node cases of the newest onnx" generate_newest_cases "$folder"
    step "all of them in the evaluator" "$tempra" test "$folder/cases" --evaluate "${known[@]}" \
        "${options[@]}"
    step "a sample of the new and changed ones on native" "$tempra" test "$folder/cases/new" \
        --sample "${TEMPRA_NEWEST_SAMPLE:-8}" --target native --cc "${CC:-cc} $warnings" "${known[@]}" \
        "${options[@]}"
    rm -rf "$folder"
}

# clang gives its warnings before it optimises, and `portable` has the code of every x86-64.
without_warnings_from_clang() {
    local model folder status=0
    folder=$(mktemp -d)
    for model in "$models"/*/model.onnx; do
        "$tempra" compile "$model" --target portable --weights file -o "$folder" >"$folder/names" &&
            clang -O2 $warnings -fsyntax-only "$folder/model.c" || status=1
    done
    rm -rf "$folder"
    return $status
}

full() {
    local target targets
    IFS=';' read -ra targets <<<"${TEMPRA_TEST_TARGETS:-native;c;aarch64}"
    for target in "${targets[@]}"; do
        # Plain C is held to the standard here, which takes half as long as optimising it would.
        local strict=() cases=(--sample 2) some=()
        [ "$target" = native ] || cases=(--sample 12) some=(--sample 8)
        [ "$target" != c ] || strict=(--cc "${CC:-cc} -O0 -pedantic $warnings")
        check "backend cases on $target" "${backend[@]}" --target "$target" "${strict[@]}" "${cases[@]}"
        strict=()
        [ "$target" != native ] || strict=(--cc "${CC:-cc} $warnings")
        check "shapes on $target" "$shapes" --target "$target" "${strict[@]}" "${some[@]}"
    done
    # No emulator has AVX-512, so it shares a run and may be skipped.
    check "a sample on x86-64" "${backend[@]}" "$shapes" --sample 40 --target "x86-64-v3;x86-64-v4"
    if [ "$(uname -m)" = x86_64 ]; then
        check "the tiles of AVX-512, in plain loops" "$shapes" --sample 16 --target x86-64-v4 \
            --cc "$root/tests/kernels/wide_cc.py" --runner env
        check "its dot products, in plain loops" "$shapes" -k "quantised or rounded" --sample 2 \
            --target x86-64-v4+vnni+bf16 --cc "$root/tests/kernels/wide_cc.py" --runner env
        check "the tiles of AMX, in plain loops" "$shapes" -k "quantised or rounded" --sample 2 \
            --target x86-64-v4+amx --cc "$root/tests/kernels/wide_cc.py" --runner env
    fi
    check "dot products" "$shapes" -k "quantised or rounded" \
        --target "aarch64+dotprod+bf16;x86-64-v3+vnni;x86-64-v4+vnni+bf16"
    check "products of bytes with +i8mm" "$shapes" -k quantised --sample 2 --target aarch64+i8mm
    check "a sample with 128-bit vectors" "${backend[@]}" "$shapes" --sample 80 \
        --target "x86-64;armv7;wasm32"
    portable
    check "pruned weights on the other targets" "$shapes" -k sparse --sample 3 \
        --target "x86-64-v3;cortex-m4"
    check "a sample on Cortex-M4" "${backend[@]}" "$shapes" --sample 40 --target cortex-m4
    check "a sample on Helium" "${backend[@]}" "$shapes" --sample 40 --target cortex-m55
    check "a sample without floating point" "${backend[@]}" "$shapes" --sample 100 \
        --target "cortex-m0;rv32"
    check "a sample on the other Cortex-M cores" "$shapes" --sample 100 \
        --target "cortex-m3;cortex-m7;cortex-m33"
    check "a sample on RISC-V" "${backend[@]}" "$shapes" --sample 40 --target c \
        --cc "riscv64-linux-gnu-gcc -static" --runner qemu-riscv64
    check "a sample through saved libraries" "${backend[@]}" --sample 20 --shared --target native
    check_gradients "a sample of gradients on native" "${backend[@]}" "$shapes" --sample 48
    check_gradients "a sample of gradients on other targets" "${backend[@]}" "$shapes" --sample 320 \
        --target "c;x86-64-v3;aarch64;cortex-m4"
    check "a sample on OpenCL" "${backend[@]}" "$shapes" --sample 100 --target opencl
    under_oclgrind
    check_gradients "a sample of gradients on OpenCL" "$shapes" --sample 240 --target opencl
    if [ "$(uname -m)" = x86_64 ]; then
        check "the largest tiles of CUDA, on a stand-in" "$shapes" -k large_tiles --sample 2 \
            --target cuda --cc "$root/tests/kernels/cuda/mock_nvcc"
    fi
    if command -v nvcc >/dev/null; then
        check "a sample built by nvcc" "${backend[@]}" "$shapes" --sample 250 --target cuda \
            --cc "nvcc -arch=sm_90 -Werror=all-warnings -Xptxas=-warn-spills"
    fi
    if [ -d "$models" ]; then
        check "real models on OpenCL" "$models"/{mnist_cntk,kws_fp32,tinybert} --target opencl
        for target in "${targets[@]}"; do
            # Emulating the largest models would take longer than all the rest.
            local slow=()
            [ "$target" = native ] || slow=(-k "not (style_candy or yolox or magika or squeezenet)" --sample 4)
            [ "$target" != native ] || slow=(--cc "gcc $warnings")
            check "real models on $target" "$models" --target "$target" "${slow[@]}"
        done
        step "real models under clang's warnings" without_warnings_from_clang
        check "real models through saved libraries" "$models" --sample 4 --shared --target native
    fi
}

if [[ $level == least || $level == quick ]]; then
    check "backend cases in the evaluator" "${backend[@]}" --evaluate
    check_gradients "their gradients in the evaluator" "${backend[@]}" --evaluate
fi
"$level"
finish
