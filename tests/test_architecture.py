"""The converter's folders are its stages, and imports point only down their list in docs/architecture.md."""

import re

from support.binary import ROOT

SOURCE = ROOT / "converter/src"


def stages():
    """The rank of each stage, from the first column of the table that lists them."""
    table = (ROOT / "docs/architecture.md").read_text().partition("## Stages")[2].partition("\n## ")[0]
    rows = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    return {name: rank for rank, row in enumerate(rows) for name in re.findall(r"`(\w+)/`", row)}


def test_imports_point_down():
    rank, upward = stages(), []
    assert {it.name for it in SOURCE.iterdir() if it.is_dir()} <= rank.keys()
    for path in SOURCE.rglob("*.rs"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".rs")
        code = re.sub(r"//.*", "", path.read_text())
        used = {name for name in re.findall(r"\bcrate::(\w+)", code) if name in rank}
        upward += [f"{path.relative_to(SOURCE)} uses {it}" for it in used if rank[it] < rank.get(own, 0)]
    assert upward == []
