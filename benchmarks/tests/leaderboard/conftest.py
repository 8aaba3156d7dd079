import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from missdet.bench.leaderboard import build
from missdet.bench.leaderboard.entry import (
    DRAWS,
    MEANS,
    SCORES,
    Credit,
    Entry,
    EntryRun,
    SetFacts,
    SplitFacts,
    entry_json,
    pack,
)

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class MadeUp:
    """Entries with chosen scores, for what reads only metadata."""

    # ±1 in turn: a standard deviation of 1.0025 over the draws, the same for every run.
    LUCK = np.resize([1.0, -1.0], DRAWS)
    FACTS = SetFacts(fingerprint="f" * 64, images=10, boxes=(7, 8, 9))

    def __init__(self, root):
        self.root = root

    def runs(self, levels, ratio=20, stages=()):
        """A seed for each level. The missing class scores 100 minus the level."""
        return tuple(
            EntryRun(
                missing=ratio,
                seed=seed,
                status="ok",
                seconds=120,
                stages=tuple(f"{stage} {ratio} {seed}" for stage in stages),
                scores=dict.fromkeys(SCORES, level) | {"AP50_missing": 100 - level},
                per_class=(level, level, 100 - level),
                draws={name: pack(level + self.LUCK) for name in MEANS},
            )
            for seed, level in enumerate(levels)
        )

    def entry(self, name, runs, **changes):
        sets = dict.fromkeys(("S1", "S2", "T1", "T2"), self.FACTS)
        gone = {0: (), 20: ("dog",), 30: ("dog",), 50: ("cat", "dog")}
        entry = Entry(
            name=name,
            credit=Credit(authors="The testers"),
            track="pets",
            protocol="voc10",
            method=name,
            base=None,
            access="unlabelled",
            trained="missdet",
            detector="plain",
            pretraining="none",
            command=f"missdet bench --methods {name}",
            classes=("ant", "cat", "dog"),
            test=self.FACTS,
            splits=tuple(
                SplitFacts(missing=ratio, missing_classes=gone[ratio], sets=sets)
                for ratio in sorted({run.missing for run in runs})
            ),
            runs=runs,
        )
        return replace(entry, **changes)

    def write(self, *entries):
        for entry in entries:
            number = len(list(self.root.glob("entries/*/*")))
            (folder := self.root / "entries" / entry.track / str(number)).mkdir(parents=True)
            (folder / "entry.json").write_bytes(entry_json(entry))


@pytest.fixture
def made_up(tmp_path):
    return MadeUp(tmp_path / "leaderboard")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, made_up):
    """Builds the site and opens it from file://, in a window of 1280 by 720.

    Any console message, script error or request for another file fails the test.
    """
    page, problems = browser.new_page(), []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda asked: "/index.html" in asked.url or problems.append(asked.url))

    def visit(**options):
        page.goto(build(made_up.root, **options).as_uri())
        return page

    yield visit
    page.close()
    assert problems == []


@pytest.fixture
def markup():
    """A name that is a formula, HTML, Markdown and LaTeX at once."""
    return r'=1+1 </script><img src=x onerror="document.title=1"> [a](b) | $x$ \input{y} & 5%'
