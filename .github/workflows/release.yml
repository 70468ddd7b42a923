name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the binary
        run: |
          rustup update stable
          python -m pip install 'cmake>=3.26,<5'
          cargo build --release --locked --workspace --bin zarrsmith --bin zarrsmith-datasets --target-dir target/binary
          mkdir dist
          tar -czf "dist/zarrsmith-$TARGET.tar.gz" LICENSE-APACHE LICENSE-MIT NOTICES -C target/binary/release zarrsmith
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out dist
      - name: Convert with the wheel, and verify with the binary
        run: |
          python -m pip install dist/*.whl
          target/binary/release/zarrsmith-datasets sample sample.nc
          zarrsmith convert sample.nc sample.zarr
          target/binary/release/zarrsmith verify sample.nc sample.zarr
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
