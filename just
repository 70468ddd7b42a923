#!/bin/sh
# Installs just and CMake under .tools/ when they are missing, then runs just.
# The recipes that need the tests' Python readers add them to the same environment.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
venv=$root/.tools/venv

if [ ! -x "$venv/bin/just" ] || [ ! -x "$venv/bin/cmake" ]; then
    echo "Installing just and CMake in $venv" >&2
    "${PYTHON:-python3}" -m venv "$venv"
    # HDF5 needs CMake 3.26, which is newer than some distributions have.
    "$venv/bin/python" -m pip install --quiet 'rust-just>=1.40,<2' 'cmake>=3.26,<5' >&2
fi
exec "$venv/bin/just" --justfile "$root/justfile" "$@"
