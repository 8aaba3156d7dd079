"""The page in a real browser."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from missdet.bench.leaderboard import build
from missdet.bench.leaderboard.entry import Credit, EntryRun

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser, made_up, markup):
    """Any console message, script error or request for another file fails the test."""
    runs, entry = made_up.runs, made_up.entry
    credit = Credit(authors=markup, paper="javascript:alert(1)", code="https://example.org/code")
    diverged = EntryRun(missing=20, seed=0, status="diverged")
    made_up.write(
        entry("alpha", runs([50, 52], stages="a") + runs([70], 50)),
        entry("beta", runs([60, 62]) + runs([30], 50), trained="elsewhere", base="alpha"),
        entry("gamma", (diverged,)),
        entry("alpha+x", runs([80, 82], stages="ax"), access="labelled", base="alpha"),
        replace(entry(markup, runs([20]), detector="other"), credit=credit),
    )
    shutil.copy(Path(__file__).parents[3] / "leaderboard/published.csv", made_up.root)
    address, problems = build(made_up.root).as_uri(), []
    page = browser.new_page()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda asked: asked.url.startswith(address) or problems.append(asked.url))
    page.goto(address)
    yield page
    page.close()
    assert problems == []


def names(page):
    return page.locator("#ranking .method button").all_text_contents()


def test_rows_sort_within_their_access_with_failures_last(page):
    assert names(page) == ["beta", "alpha", "gamma", "alpha+x"]
    beta, _, gamma, plugged = page.locator("#ranking .entry").all_text_contents()
    assert "trained elsewhere61.0 ±1.4" in beta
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
    assert "javascript:alert(1)" in page.inner_text(".details")
    assert [a.get_attribute("href") for a in page.locator(".details a").all()] == [
        "https://example.org/code"
    ]
    assert (page.locator("img").count(), page.title()) == (0, "missdet leaderboard")


def test_a_phone_scrolls_only_inside_the_tables_in_light_and_dark(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.click("#published summary")
    assert "25.0" in page.inner_text("#published table")
    for board in "1", "0":
        page.select_option("#board", board)
        page.click("#ranking .method button")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    missing = page.locator("#sort-AP50_missing").bounding_box()
    assert missing["x"] + missing["width"] <= 360
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == "rgb(18, 22, 28)"
