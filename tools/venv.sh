#!/bin/sh
# Makes .venv with the pinned Python tools, unless it is already up to date.
set -eu
cd "$(dirname "$0")/.."
# The copy is made last, so an interrupted installation is started again.
if cmp -s tools/requirements.txt .venv/requirements.txt && .venv/bin/pip --version >/dev/null 2>&1
then
    exit 0
fi
echo "Installing Python tools into .venv"
"${PYTHON:-python3}" -m venv --clear .venv
.venv/bin/pip install --quiet -r tools/requirements.txt
cp tools/requirements.txt .venv/requirements.txt
