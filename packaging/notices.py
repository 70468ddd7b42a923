"""Prints the licence notices of all that the binary and the wheel link statically, C libraries included."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

TARGETS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "x86_64-apple-darwin", "aarch64-apple-darwin"]
NOTICE = re.compile(r"(licen[cs]es?|copying|copyright|notice|unlicense)([-_.].*)?", re.IGNORECASE)
# Folders of a C library's source that are never compiled.
UNBUILT = {
    "contrib",
    "doc",
    "docs",
    "examples",
    "programs",
    "test",
    "tests",
    "tools",
    "bench",
    "internal-complibs",
    "zlib-ng",
}
# The crate of c-blosc lacks its notices, which c-blosc2 has inherited.
BORROWED = {"blosc-src": "blosc2-src"}
PREFACE = """\
zarrsmith contains the libraries below. Each notice follows the list of the files that it comes from.
`./just notices` writes this file.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def linked_crates() -> list[dict[str, Any]]:
    def tree(edges: str) -> set[tuple[str, ...]]:
        targets = [f"--target={it}" for it in TARGETS]
        lines = cargo("tree", "--package=zarrsmith-python", "--prefix=none", f"--edges={edges}", *targets)
        return {tuple(line.split()[:2]) for line in lines.splitlines() if line}

    # A crate that only holds a C library's source is often a dependency of the build alone.
    linked = tree("normal,no-proc-macro") | {it for it in tree("normal,build") if it[0].endswith("-src")}
    crates = json.loads(cargo("metadata", "--format-version=1"))["packages"]
    return [it for it in crates if it["source"] and (it["name"], f"v{it['version']}") in linked]


def notices(crate: dict[str, Any]) -> dict[str, str]:
    """The texts of a crate's notices, by their paths inside it."""
    root, paths = Path(crate["manifest_path"]).parent, []
    for folder, folders, files in os.walk(root):
        folders[:] = [it for it in folders if it.lower() not in UNBUILT]
        paths += [Path(folder, it) for it in files if NOTICE.fullmatch(it) or NOTICE.fullmatch(Path(folder).name)]
    # Where a crate offers the choice, we take the MIT licence.
    if root / "LICENSE-MIT" in paths and " AND " not in crate["license"]:
        paths = [it for it in paths if it != root / "LICENSE-APACHE"]
    # zstd offers the choice between its LICENSE and the GPL.
    paths = [it for it in paths if it != root / "zstd/COPYING"]
    paths = sorted(it for it in paths if it.suffix not in {".rs", ".c", ".h", ".py", ".sh", ".cmake"})
    return {str(it.relative_to(root)): it.read_text("utf-8", "replace") for it in paths}


def main() -> None:
    texts, origins = {}, defaultdict(list)
    crates = sorted(linked_crates(), key=lambda it: (it["name"], it["version"]))
    by_name = {it["name"]: it for it in crates}
    for crate in crates:
        name = crate["name"]
        credit = ", ".join(crate["authors"]) or f"The authors of {name}"
        found = notices(by_name[BORROWED[name]] if name in BORROWED else crate)
        for path, text in (found or {"Cargo.toml": f"{credit}. Licensed under {crate['license']}."}).items():
            words = " ".join(text.split())
            texts[words] = "\n".join(line.rstrip() for line in text.strip("\r\n").splitlines())
            origins[words].append(f"{name}: {path}")
    rule = "=" * 80
    parts = ["\n".join([rule, *dict.fromkeys(origins[words]), rule, "", text, ""]) for words, text in texts.items()]
    sys.stdout.buffer.write("\n".join([PREFACE, *parts]).encode())


if __name__ == "__main__":
    main()
