#!/usr/bin/env bash
# Usage: tests/clients/run.sh BUILD light|all [CLIENT...]
# Installs libraries that use onnxruntime, and compares their results with Tempra in its place.
# BUILD is a folder that was built with -DTEMPRA_PYTHON=ON.
set -eu
package=$(realpath "$1")/python
level=$2
shift 2
cd "$(dirname "$0")/../.."
case $level in
light)
    tools/venv.sh
    base=$PWD/.venv/bin/python
    (($#)) || set -- magika faster-whisper
    ;;
all)
    base=$(tools/pytorch.sh)
    # Some clients load the system's C++ library first, which is too old for conda-forge's PyTorch.
    export LD_LIBRARY_PATH=${base%/bin/python}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    ;;
*)
    echo "usage: $0 BUILD light|all [CLIENT...]" >&2
    exit 2
    ;;
esac
kept=${XDG_CACHE_HOME:-$HOME/.cache}/tempra-development
folder=$kept/clients-$level-$(echo "$base" | cat - tests/clients/*.txt | cksum | cut -d' ' -f1)
packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
if [ ! -f "$folder/complete" ]; then
    "$base" -m venv --clear --without-pip "$folder"
    packages "$base" >"$(packages "$folder/bin/python")/base.pth"
    "$folder/bin/python" -m pip install --quiet --no-compile -r "tests/clients/$level.txt"
    touch "$folder/complete"
fi
PYTHONPATH=$package "$folder/bin/python" tests/clients/compare.py "$kept/clients-exports" "$@"
