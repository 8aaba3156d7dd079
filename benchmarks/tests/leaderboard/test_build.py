import csv
import hashlib
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
from lxml import etree

from missdet.bench.leaderboard import build, stale_files
from missdet.bench.leaderboard.entry import entry_json, parse_entry
from missdet.bench.leaderboard.render.boards import arrange
from missdet.bench.leaderboard.render.explanations import about_methods, about_track
from missdet.bench.leaderboard.render.published import read_published
from missdet.splits import InputError

COMMITTED = Path(__file__).parents[3] / "leaderboard"
# For the made-up entries: the draws' spread, and 1.25 boxes of a typical one of the three classes.
UNSEEN = 1.96 * 1.25 * math.sqrt(sum((100 / boxes) ** 2 for boxes in (7, 8, 9)) / 3) / 3
IMAGES = math.hypot(1.96 * math.sqrt(200 / 199), UNSEEN)


def test_the_committed_tables_are_what_the_entries_give():
    assert stale_files(COMMITTED) == [], "run `missdet leaderboard build`"


def test_the_committed_leaderboard_is_under_30_megabytes():
    files = [*COMMITTED.glob("entries/*/*/*"), *COMMITTED.glob("tables/*")]
    assert sum(file.stat().st_size for file in files) < 30e6


def test_check_finds_an_edited_table_a_new_entry_and_a_removed_track(made_up, missdet):
    def stale():
        code, _ = missdet("leaderboard", "build", "--check")
        assert (
            missdet("leaderboard", "build")[0] == missdet("leaderboard", "build", "--check")[0] == 0
        )
        return code

    made_up.write(made_up.entry("a", made_up.runs([50])))
    assert "README.md" in stale()
    table = made_up.root / "tables/pets.md"
    table.write_text(table.read_text().replace("50.0", "51.0"))
    assert "pets.md" in stale()
    made_up.write(made_up.entry("b", made_up.runs([60]), track="zoo"))
    assert "zoo.csv" in stale()
    (made_up.root / "entries/zoo").rename(made_up.root / "gone")
    assert "zoo.svg" in stale()
    assert not list(made_up.root.glob("tables/zoo*"))


def test_build_spares_a_foreign_readme_and_refuses_mixed_test_sets(made_up, missdet):
    made_up.write(made_up.entry("a", made_up.runs([50])))
    (readme := made_up.root / "README.md").write_text("Mine")
    assert "not the leaderboard's own" in missdet("leaderboard", "build")[0]
    assert readme.read_text() == "Mine"
    other = replace(made_up.FACTS, fingerprint="e" * 64)
    made_up.write(made_up.entry("b", made_up.runs([50]), test=other))
    assert "differ in their test set" in missdet("leaderboard", "build")[0]


def result(*entries):
    """The last entry's, at miss20."""
    (board,) = arrange(entries)
    return next(row for row in board.rows if row.entry is entries[-1]).results[20]


@pytest.mark.parametrize(("n", "t"), [(3, 4.303), (7, 2.447), (31, 2.042)])
def test_an_interval_covers_images_and_seeds(made_up, n, t):
    levels = [50] + [48, 52] * (n // 2)
    found = result(made_up.entry("a", made_up.runs(levels))).scores["AP50"]
    assert (found.mean, found.spread) == (50, 2)
    assert found.margin == pytest.approx(math.hypot(IMAGES, t * 2 / math.sqrt(n)), abs=0.01)


def test_a_gain_is_over_the_very_runs_of_the_base(made_up):
    base = made_up.entry("a", made_up.runs([40, 50, 60], stages=["a"]))

    def grown(levels, stage, **changes):
        runs = made_up.runs(levels, stages=[stage, "b"])
        found = result(base, made_up.entry("a+b", runs, base="a", **changes))
        gain = found.gains["AP50"]
        return gain and (found.gain_n, gain.mean, gain.margin)

    # The images' luck is the same for both, so it cancels whether or not the seeds pair.
    paired = pytest.approx((3, 3, math.hypot(UNSEEN, 4.302653 / math.sqrt(3))))
    assert grown([42, 53, 64], "a") == paired
    assert grown([42, 53, 64, 99], "a") == paired  # the fourth seed's base is not there
    assert grown([42, 53, 64], "another a") is None
    unpaired = math.hypot(UNSEEN, 4.302653 * math.hypot(10, 11) / math.sqrt(3))
    assert grown([42, 53, 64], "", trained="elsewhere") == pytest.approx((3, 3, unpaired))


def test_a_gain_of_one_seed_has_no_interval(made_up):
    grown = made_up.runs([90], stages=["a", "b"])
    made_up.write(made_up.entry("a", made_up.runs([40], stages=["a"])))
    made_up.write(made_up.entry("a+b", grown, base="a"))
    build(made_up.root)
    assert "+50.0 (n = 1) |" in (made_up.root / "tables/pets.md").read_text()
    rows = csv.DictReader((made_up.root / "tables/pets.csv").open())
    assert {row["AP50_gain_margin"] for row in rows} == {""}


def test_tables_rank_within_access_and_mark_equal_ratios(made_up):
    runs = made_up.runs
    made_up.write(
        made_up.entry("base", runs([50, 52]) + runs([50], 30)),
        made_up.entry(
            "labels", runs([90, 92]), access="labelled", base="base", trained="elsewhere"
        ),
        made_up.entry("better", runs([60, 62])),
    )
    build(made_up.root)
    text = (made_up.root / "tables/pets.md").read_text()
    assert "### miss30 = miss20" in text
    lines = text.partition("### miss20")[2].splitlines()[6:9]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert [row[:3] for row in cells] == [
        ["better", "T1 images", "61.0 ± 1.4"],
        ["base", "T1 images", "51.0 ± 1.4"],
        ["labels, trained elsewhere", "T1 labels", "91.0 ± 1.4"],
    ]
    assert cells[2][6:9] == ["2", "base", r"+40.0 \[+19.3, +60.7\] †"]
    assert (made_up.root / "tables/pets.tex").read_text().count(r"\toprule") == 2


def test_markup_in_a_name_stays_text_in_every_file(made_up, markup):
    made_up.write(made_up.entry(markup, made_up.runs([50]), detector=markup))
    page, tables = build(made_up.root), made_up.root / "tables"
    for file in tables / "pets.csv", page.with_name("tables.csv"):
        (row,) = csv.DictReader(file.open())
        assert row["method"] == row["detector"] == f"'{markup}"
    for file in tables / "pets.tex", page.with_name("tables.tex"):
        assert r"\$x\$ \textbackslash{}input\{y\} \& 5\%" in file.read_text()
        assert r"\input" not in file.read_text()
    markdown = (tables / "pets.md").read_text()
    assert r"\[a\](b) \| &#36;x&#36;" in markdown
    assert not any(text in markdown for text in ("<", "[a]", "$"))
    assert "<img" not in page.read_text()
    plot = etree.parse(tables / "pets.svg")
    assert markup in "".join(plot.getroot().itertext())
    assert not plot.findall(".//{*}img")


def test_the_plot_has_the_same_bytes_on_every_machine(made_up):
    made_up.write(made_up.entry("a", made_up.runs([40, 50]) + made_up.runs([70], 50)))
    build(made_up.root)
    content = (made_up.root / "tables/pets.svg").read_bytes()
    lines = [line.get("points") for line in etree.fromstring(content).findall(".//{*}polyline")]
    assert lines == ["20.0,82.5 320.0,220.0", "20.0,137.5 320.0,0.0"]  # on an axis from 30 to 70
    assert hashlib.sha256(content).hexdigest()[:12] == "1ea0a1b34c40"


def test_the_papers_kept_and_missing_means():
    table, *_ = read_published(COMMITTED / "published.csv")["voc-clipart"].values()
    assert table.select("Method", "Ratio", "Kept", "Missing").rows()[:2] == [
        ("d-adapt", "miss10", pytest.approx(45.17, abs=0.01), pytest.approx(51.95)),
        ("d-adapt+dcip", "miss10", pytest.approx(48.17, abs=0.01), pytest.approx(25.0)),
    ]


def test_published_figures_as_a_spreadsheet_saves_them(tmp_path):
    head = "\ufeffTrack, Method ,settings,backbone,missing,AP50,AP75,per_class_AP50,source,note\r\n"
    (file := tmp_path / "p.csv").write_text(f'{head},,,\r\nt,m,,b,50.0,30,,10 20,s,"a\nb"\r\n')
    note = "a\nb Its per-class figures average 15.0."
    assert read_published(file)["t"]["s"].rows() == [("m", "b", "miss50", 30, 10, 20, None, note)]
    file.write_text(f"{head}t,m,,b,50,nan,,,s,")
    with pytest.raises(InputError, match="line 2: 'nan'"):
        read_published(file)


def test_the_site_replaces_only_its_own_page(made_up):
    made_up.write(made_up.entry("mine", made_up.runs([50])))
    page = build(made_up.root)
    assert build(made_up.root) == page
    page.write_text("<title>Our lab</title>")
    with pytest.raises(InputError, match="is another page"):
        build(made_up.root)
    assert page.read_text() == "<title>Our lab</title>"


def test_a_time_on_a_shared_device_is_marked_in_every_table(made_up):
    shared = ("cpu, 1 threads, float32, shared by 2 workers",)
    made_up.write(made_up.entry("a", made_up.runs([50]), hardware=shared))
    made_up.write(made_up.entry("b", made_up.runs([40]), hardware=("cpu, 1 threads, float32",)))
    build(made_up.root)
    for name in "pets.md", "pets.tex":
        text = (made_up.root / "tables" / name).read_text("utf-8")
        assert text.count("2.0 (shared)") == text.count("while other workers used the device") == 1
    rows = csv.DictReader((made_up.root / "tables/pets.csv").open())
    assert [row["shared_device"] for row in rows] == ["True", "False"]


@pytest.mark.parametrize(
    "address", ["", "lab/missdet", "javascript:alert(1)", "https://me:secret@example.org/a/b"]
)
def test_the_repository_is_a_plain_web_address(made_up, missdet, address):
    made_up.write(made_up.entry("a", made_up.runs([50])))
    assert "--repository needs" in missdet("leaderboard", "build", "--repository", address)[0]
    assert not (made_up.root / "tables").exists()


def test_an_entry_of_format_2_is_read_without_a_summary(made_up):
    stored = json.loads(entry_json(entry := made_up.entry("a", made_up.runs([50]))))
    del stored["credit"]["summary"]
    assert parse_entry(json.dumps(stored | {"format": 2}).encode(), "old") == entry


def test_a_namesake_does_not_get_the_words_of_a_built_in_method_or_track(made_up):
    def said(track, methods):
        command = f"missdet bench --track {track} --methods {methods}"
        entry = made_up.entry(
            "domain-transfer", made_up.runs([50]), track="plates", command=command
        )
        return about_track(entry, own=True), about_methods(entry)[-1].summary

    assert all(said("plates", "domain-transfer"))
    assert said("plates.toml", "mine.py:domain-transfer") == ("", "")
