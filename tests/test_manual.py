"""The README and the tutorial work as they are written, and the manual's links and options exist."""

import re

import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from support.archives import DAYS, GRID, corner, maps, write
from support.binary import ROOT
from support.manual import blocks, commands
from support.stores import open_seen

PAGES = sorted((ROOT / "docs").glob("*.md"))


def follow(text, zarrsmith):
    """Runs a page's Python and its zarrsmith commands. A block of text is part of what was printed last."""
    printed = ""
    for language, block in blocks(text):
        if language == "python":
            exec(block, {})
        elif language == "text":
            assert block in printed
        else:
            printed = "".join(zarrsmith.run(*words[1:]).stdout for words in commands(block) if words[0] == "zarrsmith")


def test_the_tutorial(zarrsmith, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow((ROOT / "docs/tutorial.md").read_text(), zarrsmith)
    files = sorted(tmp_path.glob("*/sst-*.nc"))
    assert len(files) == 32
    xr.testing.assert_identical(open_seen(tmp_path / "sst.zarr"), xr.concat(map(xr.load_dataset, files), "time"))


def test_the_readme(zarrsmith, tmp_path, monkeypatch, bucket):
    monkeypatch.chdir(tmp_path)
    for name, days in {"sst.nc": [0, 1], "days/0.nc": [0], "days/1.nc": [1], "today.nc": [2]}.items():
        write(tmp_path / name, **GRID, time=("time", days, DAYS), sst=maps(days))
    text = (ROOT / "README.md").read_text()
    follow(text.replace("s3://bucket", bucket.url), zarrsmith)
    zarrsmith.convert(f"{bucket.url}/cube.zarr", "fetched.zarr")
    for name, days in {"sst.zarr": [0, 1], "cube.zarr": [0, 1], "fetched.zarr": [0, 1, 2]}.items():
        assert_array_equal(corner(open_seen(tmp_path / name).sst), days)
    recipes = re.findall(r"^([\w-]+).*:", (ROOT / "justfile").read_text(), re.MULTILINE)
    assert set(re.findall(r"\./just ([\w-]+)", text)) <= set(recipes)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("results/*.md"), *PAGES], ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_index_has_every_page():
    assert {path for path, _ in links(ROOT / "docs/README.md")} == {it.name for it in PAGES} - {"README.md"}


def test_the_manual_names_only_options_that_exist(zarrsmith):
    known = set(re.findall(r"--[\w-]+", zarrsmith.run("completions", "bash").stdout))
    named = {
        it for page in PAGES for it in re.findall(r"`(?:zarrsmith )?(?:[a-z]+ )?(--[a-z][\w-]*)", page.read_text())
    }
    assert named and not named - known
