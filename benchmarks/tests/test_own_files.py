"""No command deletes or replaces a file that it did not write."""

import shutil
from pathlib import Path

import polars as pl
import pytest

SUBMIT = ("submit", "out", "--authors", "The testers")


def mine(name):
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("my own")
    return file


def test_build_keeps_the_users_files_among_its_tables(tiny, missdet):
    tiny.run()
    missdet(*SUBMIT)
    taken = mine("leaderboard/tables/tiny.tex")
    assert "tiny.tex is not the leaderboard's own" in str(missdet("leaderboard", "build")[0])
    assert taken.read_text() == "my own"
    taken.unlink()
    files = [mine(f"leaderboard/tables/notes.{end}") for end in ("md", "csv", "tex", "svg")]
    assert missdet("leaderboard", "build")[0] == 0
    with Path("leaderboard/README.md").open("a") as readme:
        readme.write("[My notes](tables/notes.csv)")
    files.append(Path("leaderboard/tables/copy.tex"))
    files[-1].write_bytes(taken.read_bytes())
    assert missdet("leaderboard", "build")[0] == missdet("leaderboard", "build", "--check")[0] == 0
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("name", ["tables.tex", "tables.csv", "figures/tiny-plain-test-counts.png"])
@pytest.mark.parametrize("reported_before", [False, True])
def test_report_replaces_no_file_of_the_users(tiny, missdet, name, reported_before):
    tiny.run()
    words = ("report", "out", "--to", "paper", "--images", "1")
    if reported_before:
        assert missdet(*words)[0] == 0
    file = mine(f"paper/{name}")
    assert "so it stays" in str(missdet(*words)[0])
    assert file.read_text() == "my own"
    file.rename("paper/moved")
    assert missdet(*words)[0] == 0


def test_a_report_and_predictions_without_a_ledger_are_still_replaced(tiny, missdet):
    """Format 1 wrote none."""
    tiny.run()
    for _ in range(2):
        assert missdet("report", "out", "--images", "1")[0] == 0
        assert missdet("predict", "out", "test", "--min-score", "0.05")[0] == 0
        for ledger in list(Path().rglob(".missdet-files.json")):
            ledger.unlink()
        Path("predictions/.missdet-predictions").touch()
        for later in "coco", "labels":
            shutil.rmtree(f"predictions/{later}")


def test_predict_keeps_a_picture_that_was_put_among_its_own(tiny, missdet):
    tiny.run()
    assert missdet("predict", "out", "test")[0] == 0
    file = mine("predictions/source00.jpg")
    assert "is not from missdet" in str(missdet("predict", "out", "source")[0])
    assert file.read_text() == "my own"


def test_submit_replaces_only_an_entrys_own_files(tiny, missdet):
    tiny.run()
    missdet(*SUBMIT)
    file = mine(next(Path("leaderboard/entries/tiny").iterdir()) / "notes.txt")
    assert "'notes.txt', not of the entry" in str(missdet(*SUBMIT, "--replace")[0])
    assert file.exists()


def test_clean_deletes_only_what_bench_wrote(tiny, missdet):
    stage = tiny.out / "stages" / tiny.run()["stage"][0]
    names = stage / "notes.txt", "out/stages/best/weights.safetensors", "out/steps/plan.txt"
    files = list(map(mine, names))
    for record in tiny.out.glob("cells/*"):
        record.unlink()
    assert missdet("clean", "out", "--yes")[0] == 0
    assert not (stage / "weights.safetensors").exists()
    assert all(file.exists() for file in files)
    assert missdet("clean", "out")[1] == "Nothing is unused.\n"


@pytest.mark.parametrize("name", ["results.csv", "files.parquet"])
def test_bench_keeps_a_table_of_the_users_under_one_of_its_names(tiny, missdet, name):
    tiny.run()
    table, file = pl.DataFrame({"epoch": [1]}), tiny.out / name
    table.write_csv(file) if name.endswith("csv") else table.write_parquet(file)
    before = file.read_bytes()
    words = ("--track", "tiny.toml", "--out", "out", "--set", "schedule.steps=2")
    assert "is not from missdet bench" in str(missdet("bench", *words, "--matrix", "miss25")[0])
    assert file.read_bytes() == before
