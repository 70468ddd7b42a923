set positional-arguments

# Recipes read the root from the environment, so that no shell parses the path.
export ZARRSMITH_ROOT := justfile_directory()
export CARGO_TARGET_DIR := justfile_directory() / "target"
export PATH := justfile_directory() / ".tools/readers/bin:" + justfile_directory() / ".tools/venv/bin:" + env("PATH")

# One profile and one set of features everywhere: each other choice compiles HDF5 again.
cargo_flags := "--release --workspace --locked"

[private]
default:
    @"$ZARRSMITH_ROOT/just" --list --unsorted

# Convert a file (SOURCE... DEST [OPTIONS]); without arguments, generate a sample, convert it and verify it
[no-cd]
[no-exit-message]
convert *args: build
    #!/bin/sh
    set -eu
    bin=$CARGO_TARGET_DIR/release
    [ $# -eq 0 ] || exec "$bin/zarrsmith" convert "$@"
    cd "$ZARRSMITH_ROOT"
    mkdir -p datasets/generated
    rm -f datasets/generated/sample.nc
    "$bin/zarrsmith-datasets" sample datasets/generated/sample.nc
    "$bin/zarrsmith" convert datasets/generated/sample.nc datasets/generated/sample.zarr --overwrite
    "$bin/zarrsmith" verify datasets/generated/sample.nc datasets/generated/sample.zarr

# Compare chunk layouts (STUDY.toml --out DIR); without arguments, run the short tour
[no-cd]
[no-exit-message]
bench *args: build
    #!/bin/sh
    set -eu
    [ $# -eq 0 ] || exec "$CARGO_TARGET_DIR/release/zarrsmith" bench "$@"
    cd "$ZARRSMITH_ROOT"
    exec ./just study tour --overwrite

# Generate the data of datasets/NAME.toml and run that study; further arguments go to `zarrsmith bench`
[no-exit-message]
study name *args: clients (data "datasets" / name + ".toml")
    @name=$1; shift; target/release/zarrsmith bench "datasets/$name.toml" --out "datasets/generated/$name" "$@"

# Reproduce Nguyen et al. (2023), scaled and at 17 GB; with the path of their CSV file, compare the times
[no-cd]
[no-exit-message]
nguyen *csv:
    #!/bin/sh
    set -eu
    [ $# -eq 0 ] || set -- --published "$(realpath "$1")"
    cd "$ZARRSMITH_ROOT"
    ./just study nguyen-scaled "$@"
    ./just study nguyen-full "$@"

# Run the criterion benches of the hot kernels and of typical reads; arguments go to criterion
kernels *args: (data "bench-harness/kernels/main.rs")
    cargo bench --workspace --locked --bench kernels -- "$@"

# Runs the generator as the comments of a file say, unless its output exists.
[private]
data file: build
    #!/bin/sh
    set -eu
    commands=$(sed -En 's,^(#|//!) +zarrsmith-datasets ,,p' "$1")
    echo "$commands" | while read -r name path options; do
        [ -z "$name" ] || [ -e "$path" ] && continue
        echo "Generating $path" >&2
        target/release/zarrsmith-datasets "$name" "$path" $options
    done

# Run every test, which needs micromamba; with arguments, run only pytest on them
[no-cd]
test *args: module readers
    #!/bin/sh
    set -eu
    [ $# -eq 0 ] || exec python -m pytest "$@"
    cd "$ZARRSMITH_ROOT"
    cargo test {{ cargo_flags }}
    python -m pytest tests --numprocesses=auto --maxprocesses=4 --dist=loadfile

# Build target/release/zarrsmith
build: tools
    @cargo build {{ cargo_flags }} --bin zarrsmith --bin zarrsmith-datasets

# Builds the native module too, and puts it where the package in python/ finds it.
[private]
module: tools
    @cargo build {{ cargo_flags }}
    @for built in target/release/lib_native.so target/release/lib_native.dylib; do \
        [ ! -e "$built" ] || ln -sf "../../$built" python/zarrsmith/_native.abi3.so; done

# Install the committed code in three ways outside the checkout, and convert a file (default: a sample) with each
[no-cd]
try-install *file: (data "packaging/try-install.sh")
    @sh "$ZARRSMITH_ROOT/packaging/try-install.sh" "${1:-$ZARRSMITH_ROOT/datasets/generated/sample.nc}"

# Run one of the benchmarks in bench-harness/scripts (peers, scaling, changes, cluster, costs, advisor) and update results/
measure name *args: module readers
    @name=$1; shift; PYTHONPATH=python python "bench-harness/scripts/$name.py" "$@"

# Fuzz our own parsers for so many seconds: all, or those whose letters in fuzz/src/lib.rs are given
fuzz seconds="300" parsers="": tools
    RUSTC_WORKSPACE_WRAPPER="$ZARRSMITH_ROOT/fuzz/instrument" \
        cargo build {{ cargo_flags }} --features zarrsmith-fuzz/libfuzzer --bin parsers
    mkdir -p target/fuzz/corpus
    PARSERS="$2" target/release/parsers target/fuzz/corpus fuzz/seeds -artifact_prefix=target/fuzz/ \
        -max_total_time="$1" -timeout=10 -max_len=8192

# Run everything that CI does
check: lint test

# Run rustfmt, ruff, mypy and clippy, and check the licences
lint: readers
    cargo fmt --all --check
    ruff format --check
    ruff check
    git ls-files -z '*.py' ':!:*tests/*' | xargs -0 -r mypy --strict --ignore-missing-imports
    cargo clippy {{ cargo_flags }} --all-targets -- --deny warnings
    cargo deny --locked --workspace check --config packaging/deny.toml --hide-inclusion-graph licenses bans
    python packaging/notices.py | cmp - NOTICES || { echo "Run ./just notices" >&2; exit 1; }

# Write NOTICES, the licence notices of the libraries that are linked in
notices: tools
    python packaging/notices.py > NOTICES

# Format the Rust and Python code
format: readers
    cargo fmt --all
    ruff format

# An installed `just` comes here without the script having run.
[private]
tools:
    @./just --version >/dev/null

# The readers that studies time, for those who have not installed the tests' Python.
[private]
clients: tools
    @python -c 'import aiohttp, dask, fsspec, xarray, zarr' 2>/dev/null || \
        python -m pip install --quiet aiohttp dask fsspec xarray zarr

# The tests' Python comes from conda-forge, since Icechunk needs a newer one than some distributions have.
[private]
readers: tools
    #!/bin/sh
    set -eu
    home=.tools/readers
    cmp -s tests/requirements.txt $home/requirements.txt && exit
    echo "Installing the tests' Python and its readers in $home" >&2
    rm -rf $home
    micromamba create --yes --quiet --prefix "$PWD/$home" --override-channels --channel conda-forge \
        python=3.12 pip cargo-deny=0.19
    $home/bin/python -m pip install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt $home/requirements.txt
