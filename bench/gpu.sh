#!/usr/bin/env bash
# Usage: bench/gpu.sh [OPTION...] [PART...]
# Builds Tempra, and tests and races it on an NVIDIA GPU, in 8 minutes and without a network.
# It needs nvcc, CMake, and a $PYTHON (or python3) with torch, torchvision and onnx. See --help.
set -eu
exec "${PYTHON:-python3}" "$(dirname "$0")/gpu.py" "$@"
