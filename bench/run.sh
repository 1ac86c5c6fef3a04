#!/bin/sh
# Prints the tables of docs/performance.md. Run it with nothing else on the machine.
set -eu
cd "$(dirname "$0")/.."
python=$(tools/pytorch.sh)
"$python" -m pip install --quiet -r bench/requirements.txt
[ -f build/zoo/small_forest.onnx ] || "$python" bench/make_zoo.py build/zoo
"$python" bench/race.py build/zoo/small_*.onnx
"$python" bench/race.py build/zoo/large_*.onnx
"$python" bench/race.py build/zoo/large_*.onnx --threads 2
"$python" bench/scaling.py
