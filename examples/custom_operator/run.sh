#!/bin/sh
# Runs a model with an operator of our own, and compiles it to out/. It writes to the working folder.
set -eu
here=$(dirname "$0")
tempra=${TEMPRA:-$here/../../build/tempra}
nearest='com.example.Nearest = nearest_centre(float32[n, d], float32[k, d], float power = 2)
             -> int64[n], float32[n]'

"${PYTHON:-python3}" "$here/make_model.py"
"$tempra" run quantise.onnx points.npy --op "$nearest" --op-source "$here/nearest.c"
"$tempra" compile quantise.onnx -o out --op "$nearest" --op-source "$here/nearest.c"
