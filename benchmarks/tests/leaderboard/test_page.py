"""The page in a real browser."""

import csv
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from missdet.bench.leaderboard.entry import Credit, EntryRun


@pytest.fixture
def page(visit, made_up, markup):
    runs, entry = made_up.runs, made_up.entry
    credit = Credit(
        authors=markup, summary=markup, paper="javascript:alert(1)", code="https://example.org/code"
    )
    diverged = EntryRun(missing=20, seed=0, status="diverged")
    made_up.write(
        entry("alpha", runs([50, 52], stages="a") + runs([70], 50)),
        entry("beta", runs([60, 62]) + runs([30], 50), trained="elsewhere", base="alpha"),
        entry("gamma", (diverged,)),
        entry("alpha+x", runs([80, 82], stages="ax"), access="labelled", base="alpha"),
        replace(entry(markup, runs([20]), detector="other"), credit=credit),
    )
    shutil.copy(Path(__file__).parents[3] / "leaderboard/published.csv", made_up.root)
    return visit()


def names(page):
    return page.locator("#ranking .method button").all_text_contents()


def test_rows_sort_within_their_access_with_failures_last(page):
    assert names(page) == ["beta", "alpha", "gamma", "alpha+x"]
    beta, _, gamma, plugged = page.locator("#ranking .entry").all_text_contents()
    assert "trained elsewhere61.0 ±1.4[44.5, 77.5]" in beta
    assert "+10.0†" in beta
    assert "+30.0[+19.6, +40.4]" in plugged
    assert "1 diverged" in gamma
    page.click("#sort-AP50_missing")
    assert names(page) == ["alpha", "beta", "gamma", "alpha+x"]
    page.click("#sort-AP50_missing")
    assert names(page) == ["beta", "alpha", "gamma", "alpha+x"]
    assert page.locator("[aria-sort=ascending]").all_text_contents() == ["Missing"]


def test_filters_reach_every_figure_and_survive_in_the_address(page):
    page.select_option("#access", "labelled")
    assert names(page) == page.locator("#heat tbody th").all_text_contents() == ["alpha+x"]
    assert page.locator("#heat td").all_text_contents() == ["81", "81", "19"]
    assert page.locator("#counts tbody tr").last.inner_text().split()[-3:] == ["7", "8", "9"]
    page.select_option("#access", "")
    page.fill("#filter", "ALPHA")
    assert names(page) == ["alpha", "alpha+x"]
    assert page.locator("#panels polyline").count() == 2 * 3
    page.get_by_text("50%").click()
    page.reload()
    assert names(page) == ["alpha"]
    assert page.locator("#heat th.gone").all_text_contents() == ["cat", "dog"]
    page.fill("#filter", "nothing")
    assert "Showing 0 of 2 entries" in page.inner_text("#summary")


def test_the_keyboard_reaches_every_control(page):
    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.id") == target:
                return
        pytest.fail(f"Tab does not reach {target}")

    tab_to("ratio-20")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#ranking-title") == "pets, plain: miss50"
    tab_to("filter")
    page.keyboard.type("a")
    tab_to("sort-AP50")
    assert names(page) == ["alpha", "beta"]
    page.keyboard.press("Enter")
    assert names(page) == ["beta", "alpha"]
    tab_to("plot-1")
    assert "beta" in page.inner_text("#legend")
    page.keyboard.press("Space")
    assert "beta" not in page.inner_text("#legend")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text(".command") == "missdet bench --methods beta"


def test_markup_stays_text_and_only_http_links_are_links(page, markup):
    page.select_option("#board", label="pets, other")
    page.click("#ranking .method button")
    assert names(page) == [markup]
    assert markup in page.inner_text("#legend")
    assert page.inner_text(".explained").endswith(markup)
    page.select_option("#versus", markup)
    page.reload()
    assert markup in page.inner_text("#heat-note")
    assert page.locator("img").count() == 0
    page.click("#ranking .method button")
    assert "javascript:alert(1)" in page.inner_text(".details")
    assert [a.get_attribute("href") for a in page.locator(".details a").all()] == [
        "https://example.org/code"
    ]
    assert (page.locator("img").count(), page.title()) == (0, "missdet leaderboard")


def state(page):
    controls = [page.input_value(f"#{name}") for name in ("board", "filter", "access")]
    order = page.locator("[aria-sort]").all_text_contents()
    return page.inner_text("#ranking-title"), controls, order, names(page)


def test_back_and_forward_go_through_the_views(page):
    steps = [
        lambda: page.get_by_text("50%").click(),
        lambda: page.click("#sort-AP50_missing"),
        lambda: page.locator("#filter").press_sequentially("alpha"),
        lambda: page.select_option("#board", "pets, other"),
    ]
    states = [state(page)]
    for step in steps:
        step()
        states.append(state(page))
    assert len(set(map(repr, states))) == 5
    for before in reversed(states[:-1]):
        page.go_back()
        assert state(page) == before
    page.go_forward()
    assert state(page) == states[1]


def test_after_a_section_link_the_table_still_follows_the_address(page):
    first = state(page)
    page.click("nav >> text=Curves")
    page.get_by_text("50%").click()
    second = state(page)
    page.click("nav >> text=Classes")
    page.go_back()
    assert state(page) == second
    page.go_back()
    assert page.url.endswith("index.html#curves")
    assert state(page) == first


def test_it_works_in_a_frame_that_has_no_address(page, made_up):
    content = (made_up.root / "site/index.html").read_text("utf-8")
    page.goto("about:blank")
    page.set_content("<iframe></iframe>")
    page.locator("iframe").evaluate("(frame, content) => frame.srcdoc = content", content)
    frame = page.frame_locator("iframe")
    frame.get_by_text("50%").click()
    assert frame.locator("#ranking-title").inner_text() == "pets, plain: miss50"


def downloaded(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.suggested_filename, download.value.path().read_text("utf-8")


def test_csv_and_latex_hold_the_rows_that_are_shown(page, made_up):
    for file in made_up.root.glob("site/tables.*"):
        file.unlink()  # the page needs no other file
    page.fill("#filter", "a ")
    page.select_option("#access", "unlabelled")
    page.click("#sort-name")
    assert names(page) == ["alpha", "beta", "gamma"]
    name, text = downloaded(page, "#csv")
    rows = list(csv.DictReader(text.splitlines()))
    assert name == "pets-plain-miss20.csv"
    assert [row["method"] for row in rows] == names(page)
    whole = csv.DictReader((made_up.root / "tables/pets.csv").open(encoding="utf-8"))
    alpha = next(row for row in whole if (row["method"], row["missing"]) == ("alpha", "20"))
    assert rows[0].items() <= alpha.items()

    head, _, rest = downloaded(page, "#tex")[1].partition("\\midrule\n")
    body, _, foot = rest.partition("\\bottomrule\n")
    assert [line.split()[0].strip(",") for line in body.splitlines()] == names(page)
    assert r"51.0 $\pm$ 1.4" in body
    assert "\\begin{table*}\n\\caption{pets, plain, miss20" in head
    assert foot == "\\end{tabular}}\n\\end{table*}\n"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_downloaded_latex_compiles(page, tmp_path):
    tables = [downloaded(page, "#tex")[1]]
    page.click("#ratios >> text=Mean")
    tables.append(downloaded(page, "#tex")[1])
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_mean_over_ratios_is_a_ranking_too(page):
    page.click("#ratios >> text=Mean")
    assert page.inner_text("#ranking-title") == "pets, plain: mean over miss20, miss50"
    assert names(page) == ["alpha", "beta"]
    assert page.locator(".entry td").first.inner_text().split("\n") == ["60.0", "[49.4, 70.6]"]
    assert "2 more lack some of these ratios" in page.inner_text("#summary")
    rows = csv.DictReader(downloaded(page, "#csv")[1].splitlines())
    assert [(row["missing"], row["AP50"]) for row in rows] == [
        ("20;50", "60.00"),
        ("20;50", "45.00"),
    ]


def test_classes_show_their_difference_from_a_chosen_row(page):
    def grid():
        return [row.split() for row in page.locator("#heat tbody tr").all_inner_texts()]

    page.select_option("#versus", "alpha")
    page.fill("#filter", "+x")
    page.reload()
    assert grid() == [["alpha", "51", "51", "49"], ["alpha+x", "+30", "+30", "−30"]]
    shades = "cells => cells.map(cell => getComputedStyle(cell).backgroundColor)"
    ant, cat, dog = page.locator("#heat tr:last-child td").evaluate_all(shades)
    assert ant == cat != dog
    page.select_option("#versus", "")
    assert grid() == [["alpha+x", "81", "81", "19"]]


def test_a_command_is_copied_with_the_keyboard(page):
    page.click("#ranking .method button")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".details button")).to_have_text("Copied")
    page.focus("#filter")
    page.keyboard.press("ControlOrMeta+V")
    assert page.input_value("#filter") == "missdet bench --methods beta"


def test_an_address_with_unknown_values_gives_the_usual_view(page):
    first = state(page)
    page.goto(f"{page.url}?board=x&ratio=7&access=constructor&sort=x&versus=x&curve=x&curve=beta")
    assert state(page) == first
    assert page.locator("#legend span").all_text_contents() == ["beta"]


def test_a_phone_scrolls_only_inside_the_tables_in_light_and_dark(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.click("#published summary")
    assert "25.0" in page.inner_text("#published table")
    for board in "pets, other", "pets, plain":
        page.select_option("#board", board)
        page.click("#ranking .method button")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    missing = page.locator("#sort-AP50_missing").bounding_box()
    assert missing["x"] + missing["width"] <= 360
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == "rgb(18, 22, 28)"
