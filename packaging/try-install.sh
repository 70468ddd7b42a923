#!/bin/sh
# Installs the committed code as users do, outside the checkout, and converts one file with each installation.
# The file that `just try-install` takes by default:
#   zarrsmith-datasets sample datasets/generated/sample.nc
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
file=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" clone
url=file://$work/clone
# The three builds share their dependencies, since HDF5 takes minutes.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$work/target}"

try() {
    "$2" convert "$file" "$1.zarr" --verify --quiet
    echo "$1: $("$2" --version) converts and verifies $file"
}

python3 -m venv wheel
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
wheel/bin/pip install --quiet dist/zarrsmith-*-abi3-*.whl
ls wheel/lib/*/site-packages/zarrsmith-*.dist-info/licenses/NOTICES >/dev/null
try wheel wheel/bin/zarrsmith
wheel/bin/python -c 'import sys, zarrsmith; assert zarrsmith.verify(sys.argv[1], "wheel.zarr")' "$file"

python3 -m venv pip
pip/bin/pip install --quiet "git+$url"
try pip pip/bin/zarrsmith

cargo install --quiet --locked --git "$url" --root cargo zarrsmith
try cargo cargo/bin/zarrsmith

diff -r wheel.zarr pip.zarr
diff -r wheel.zarr cargo.zarr
echo "All three wrote the same bytes."
