"""What a study takes from its surroundings, and what it leaves in its report's folder."""

import csv
import json
import shutil

import pytest

from support.stores import contents
from support.web import FileServer

STUDY = 'version = 1\n{}\n[[dataset]]\nsource = "{}"\nlayouts = ["1x20x30"]\nworkloads = ["map"]\n'


@pytest.fixture
def bench(zarrsmith):
    def run(*words, out="report", status=0):
        return zarrsmith.run("bench", *words, "--out", out, "--positions", 1, "--repeats", 1, "-q", status=status)

    return run


def rows(folder, table):
    return list(csv.DictReader((folder / f"report/{table}.csv").read_text().splitlines()))


def test_a_report_holds_no_secret(bench, climate, tmp_path, setenv):
    with FileServer(climate.parent) as web:
        done = bench(web.url.replace("//", "//me:HUSH@") + "/climate.nc?sig=HUSH", "--layout", "1x20x30", "--json")
    assert "HUSH" not in done.stdout + (tmp_path / "report/index.html").read_text()


def test_a_page_or_a_store_of_the_user_is_left_alone(bench, zarrsmith, climate, tmp_path, store):
    zarrsmith.convert(climate, store)
    (tmp_path / "index.html").write_text("mine")
    before = contents(tmp_path)
    assert "--overwrite" in bench(climate, out=".", status=1).stderr
    assert "Zarr store" in bench(store, "--overwrite", out=store, status=1).stderr
    assert contents(tmp_path) == before


def test_no_plot_of_an_earlier_run_stays(bench, climate, tmp_path):
    bench(climate, "--layout", "1x20x30", "--workload", "map", "--storage", "s3")
    assert len(list(tmp_path.glob("report/plots/*-s3.*"))) == 2
    bench(climate, "--layout", "1x20x30", "--workload", "map")
    assert list(tmp_path.glob("report/plots/*-s3.*")) == []


@pytest.mark.parametrize("name", ["s3", "campus"])
def test_the_storage_flag_finds_the_models_of_the_study(bench, climate, tmp_path, name):
    (tmp_path / "study.toml").write_text(STUDY.format(f"[models.{name}]\nfirst_byte_ms = 123", climate))
    results = json.loads(bench("study.toml", "--storage", name, "--json").stdout)["results"]
    assert "123 ms" in results["storages"][0]["description"]


@pytest.mark.parametrize("source", ["*.nc", "@files.txt"])
def test_sources_are_found_beside_the_study(bench, climate, tmp_path, source):
    folder = tmp_path / "run [1]"
    folder.mkdir()
    shutil.copy(climate, folder)
    (folder / "files.txt").write_text("climate.nc")
    (folder / "study.toml").write_text(STUDY.format("", source))
    bench("run [1]/study.toml")
    assert rows(tmp_path, "layouts")[0]["objects"] == "24"


def test_the_answers_of_the_source_are_worked_out_once(bench, climate, tmp_path):
    bench(climate, "--layout", "1x20x30", "--layout", "2x4x4", "--workload", "scan")
    assert len((tmp_path / "report/.journal.jsonl").read_text().strip().splitlines()) == 3


def test_a_source_competes_with_the_size_of_its_selected_part(bench, zarrsmith, climate, tmp_path, store):
    zarrsmith.convert(climate, store, "--chunks", "1x20x30", "--codec", "none")
    bench(store, "--layout", "1x20x30", "--workload", "map", "--with-source", "--select", "time=0:6")
    assert rows(tmp_path, "layouts")[-1]["stored_bytes"] == str(6 * 20 * 30 * 4)


def test_the_advisor_downloads_to_its_scratch_and_answers_when_quiet(zarrsmith, climate, tmp_path, setenv):
    setenv({"TMPDIR": str(tmp_path / "unused")})
    with FileServer(climate.parent) as web:
        done = zarrsmith.run("advise", f"{web.url}/climate.nc", "--codec", "zstd:1", "--scratch", tmp_path, "-q")
    assert done.stdout.startswith("zarrsmith convert ") and done.stdout.count("\n") == 1
    assert not (tmp_path / "unused").exists()
