"""The page of a full board, with built-in methods on a built-in track, as a visitor meets it."""

import math
import re
import shlex
from itertools import combinations

import pytest

from missdet.bench.leaderboard.entry import Credit
from missdet.bench.leaderboard.render.explanations import TRACKS
from missdet.bench.leaderboard.summaries import summary
from missdet.bench.methods.catalogue import built_in, parse_chains
from missdet.bench.tracks.track import built_in_tracks

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 720}
LONG = "a-method-with-a-name-that-goes-on-and-on+and_a_plug_in_whose_name_has_no_break_in_it"
REPOSITORY = "https://example.org/lab/missdet"


@pytest.fixture
def full(made_up):
    (docs := made_up.root.with_name("docs")).mkdir()
    for name in "leaderboard", "results", "new-method":
        (docs / f"{name}.md").write_text(name)

    def entry(name, level, **changes):
        runs = made_up.runs([level, level + 2]) + made_up.runs([level - 5], 50)
        start = f"missdet bench --track plates --methods {name} --matrix"
        command = f"{start} miss20 --seeds 0..1 && {start} miss50 --seeds 0"
        return made_up.entry(name, runs, **{"track": "plates", "command": command} | changes)

    tuned = Credit(authors="The testers", tuning="See docs/results.md, or my docs/tuning.md")
    cited = Credit(authors="The testers", paper="Équipe X, A Paper", summary="It does its best.")
    chains = parse_chains("all,cdg+dcip,cdg+joint", "unbiased-teacher")
    made_up.write(
        *(
            entry(f"other-{at}", 70, credit=Credit(summary="Another."))
            for at in range(len(chains), 31)
        ),
        *(
            entry(chain.name, 20 + at, access=chain.access, credit=tuned)
            for at, chain in enumerate(chains)
        ),
        entry(LONG, 90, credit=cited, hardware=("cpu", "A GPU, bf16, shared by 3 workers")),
    )


def row(page, name):
    return page.locator(".entry").filter(has=page.get_by_role("button", name=name, exact=True))


def links(page, where):
    return {a.inner_text(): a.get_attribute("href") for a in page.locator(f"{where} a").all()}


def test_it_leads_to_the_steps_the_repository_and_the_docs(full, visit):
    page = visit(repository=f"{REPOSITORY}.git")
    docs = f"{REPOSITORY}/blob/HEAD/docs"
    assert links(page, "nav")["Code"] == links(page, "#submit")["the repository"] == REPOSITORY
    assert links(page, "nav")["Docs"] == f"{docs}/leaderboard.md"
    assert links(page, "#submit")["the guide"] == f"{docs}/new-method.md"
    row(page, "cdg").get_by_role("button").click()
    assert links(page, ".details") == {"docs/results.md": f"{docs}/results.md"}
    assert "See docs/results.md, or my docs/tuning.md" in page.inner_text(".details")


def test_without_an_address_it_names_the_docs_or_links_to_them_on_disk(full, visit, tmp_path):
    page = visit()
    assert "Code" not in links(page, "nav")
    target = page.locator("nav >> text=Docs").evaluate("link => link.href")
    assert target == (tmp_path / "docs/leaderboard.md").as_uri()
    page = visit(site=tmp_path / "elsewhere")
    assert links(page, "#submit") == {}
    assert "the guide (docs/new-method.md in the repository)" in page.inner_text("#submit")


def test_the_steps_to_submit_lead_to_an_entry(tiny, missdet, made_up, visit):
    made_up.write(
        made_up.entry("on a track whose data is not here", made_up.runs([50]), track="zoo")
    )
    tiny.run()
    assert missdet("submit", "out", "--authors", "The testers")[0] == 0
    (tiny.root / "data").symlink_to(tiny.root)
    (tiny.root / "mine.py").write_text(
        built_in()["source-only"].file.read_text().replace("source_only", "mine")
    )
    page = visit()
    page.click("nav >> text=Submit")
    assert 0 <= page.locator("#submit h2").bounding_box()["y"] < 720

    def follow(text):
        more = {"bench": "--matrix miss25 --set schedule.steps=2", "verify": "--track tiny.toml"}
        for line in re.findall(r"(?m)^ *missdet (.*)", text):
            line += "".join(f" {end}" for word, end in more.items() if word in line.split())
            code, printed = missdet(*shlex.split(line.replace(" tiny ", " tiny.toml ")))
            assert code == 0, line
        return printed

    follow(follow("\n".join(page.locator("#submit .command").all_text_contents())))
    page.reload()
    assert sorted(page.locator(".method button").all_text_contents()) == ["mine", "source-only"]
    assert summary(built_in()["source-only"]) in row(page, "mine").inner_text()


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_first_screen_explains_the_track_and_the_terms(full, visit, size):
    page = visit()
    page.set_viewport_size(size)
    assert "real licence plates" in page.inner_text("#about")
    for words in "others are kept", "Here: dog.", "T1 is the target's", "A plug-in, after the +":
        box = page.locator("#terms dd", has_text=words).bounding_box()
        assert box["y"] + box["height"] <= size["height"]
    if size == DESKTOP:
        assert page.locator(".explained").first.bounding_box()["y"] < size["height"] - 20


def test_each_row_explains_its_method(full, visit):
    page, methods = visit(), built_in()
    assert page.locator(".explained").count() == page.locator(".entry").count()
    assert "A mean teacher whose" in row(page, "unbiased-teacher").inner_text()
    assert f"+joint: {summary(methods['joint'])}" in row(page, "cdg+joint").inner_text()
    assert "It does its best." in row(page, LONG).inner_text()
    row(page, "cdg+joint").get_by_role("button").click()
    assert f"cdg: {summary(methods['cdg'])}" in page.inner_text(".details")


def test_every_built_in_track_and_method_has_its_sentence():
    assert sorted(TRACKS) == built_in_tracks()
    for method in built_in().values():
        assert 20 < len(summary(method)) < 200, method.name


def test_search_finds_a_papers_authors(full, visit):
    page = visit()
    for words, found in ("equipe paper", [LONG]), ("Saito", ["strong-weak"]):
        page.fill("#filter", words)
        assert page.locator(".method button").all_text_contents() == found


def test_a_rows_command_is_for_its_ratio_and_a_shared_time_is_marked(full, visit):
    page = visit()
    assert page.locator(".entry td:last-child", has_text="shared").count() == 1
    assert row(page, LONG).locator("td").last.inner_text().split() == ["2.0", "min", "shared"]
    row(page, "cdg").get_by_role("button").click()
    start = "missdet bench --track plates --methods cdg --matrix"
    assert page.inner_text(".details .command") == f"{start} miss20 --seeds 0..1"
    page.get_by_text("50%").click()
    assert page.inner_text(".details .command") == f"{start} miss50 --seeds 0"


COLOURS = """items => Object.fromEntries(items.map(item => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  canvas.fillStyle = getComputedStyle(item.querySelector("polyline")).stroke;
  canvas.fillRect(0, 0, 1, 1);
  return [item.querySelector("span").textContent, [...canvas.getImageData(0, 0, 1, 1).data]];
}))"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_curves_keep_their_colours_which_differ_and_are_in_the_address(full, visit, scheme):
    def colours():
        return page.locator("#legend li").evaluate_all(COLOURS)

    page = visit()
    page.emulate_media(color_scheme=scheme)
    before = colours()
    row(page, gone := next(iter(before))).get_by_role("checkbox").uncheck()
    del before[gone]
    assert colours() == before
    page.reload()
    assert colours() == before
    for box in page.get_by_role("checkbox").all():
        box.check()
    after = colours()
    assert len(after) >= 32
    assert before.items() <= after.items()
    assert min(math.dist(*pair) for pair in combinations(after.values(), 2)) > 25
    page.fill("#filter", "cdg+")
    page.reload()
    assert len(colours()) == 2
    assert colours().items() <= after.items()


@pytest.mark.parametrize("width", [360, 800, 1060, 1280])
def test_headers_whole_names_and_intervals_stay_in_view(full, visit, width):
    page = visit()
    page.set_viewport_size({"width": width, "height": 600})
    page.locator(".entry").nth(12).evaluate("row => row.scrollIntoView()")
    assert page.locator("#ranking thead").bounding_box()["y"] == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width
    cut = (
        "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    )
    assert page.locator("#ranking :is(th, td), #heat th").evaluate_all(cut) == []
    assert "[" in row(page, LONG).locator("td").first.inner_text()
    assert page.locator("#ranking [title]").count() == 0

    page.locator(".method button").nth(12).focus()
    for _ in range(4):
        page.keyboard.press("Shift+Tab")
    header, focused = (page.locator(each).bounding_box() for each in ("#ranking thead", ":focus"))
    assert focused["y"] >= header["y"] + header["height"]
