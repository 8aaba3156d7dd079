"""A row's command gives that row alone."""

import csv
import shlex
from pathlib import Path

from missdet.bench.leaderboard import entry_folders
from missdet.bench.leaderboard.commands import command_at
from missdet.bench.leaderboard.entry import read_entry
from missdet.bench.matrix import plan_matrix
from missdet.bench.methods.catalogue import parse_chains
from missdet.bench.plan import Request, parse_seeds
from missdet.splits import parse_matrix

COMMITTED = Path(__file__).parents[3] / "leaderboard"
IMPORTS = """
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise
"""
METHOD = '''
@method(access="source", after=None)
def {name}(run: Run, settings: Supervised):
    """Is called {name}, e.g. here. More on it."""
    supervise(run, "source", settings, run.data.source)
'''


def request(command, **more):
    words = shlex.split(command)[2:]
    pairs = list(zip(words[::2], words[1::2], strict=True))
    options = {name.removeprefix("--"): value for name, value in pairs if name != "--set"}
    return Request(changes=[value for name, value in pairs if name == "--set"], **options, **more)


def test_for_every_committed_entry():
    for entry in map(read_entry, entry_folders(COMMITTED)):
        for split in entry.splits if entry.trained == "missdet" else ():
            asked = request(command_at(entry, [split.missing]))
            seeds = [run.seed for run in entry.runs if run.missing == split.missing]
            assert (parse_matrix(asked.matrix), parse_seeds(asked.seeds)) == (
                [split.missing],
                seeds,
            )
            assert (asked.track, " ".join(asked.changes)) == (entry.track, entry.changes)
            if ".py" not in asked.methods:
                assert [chain.name for chain in parse_chains(asked.methods, "")] == [entry.method]


def test_for_a_folder_of_several_methods_detectors_sweeps_and_seeds(tiny, missdet):
    methods, sweep = "source-only,source-only+joint", ["joint.schedule.rate=0.01,0.02"]
    tiny.run(methods, sweep, matrix="miss25,miss50")
    tiny.run(methods, sweep, seeds="1")
    tiny.run(changes=["detector.weights=none"], detector="resnet18-s16")
    assert missdet("submit", "out", "--authors", "The testers")[0] == 0
    assert missdet("leaderboard", "build")[0] == 0
    rows = list(csv.DictReader(Path("leaderboard/tables/tiny.csv").read_text().splitlines()))
    assert len(rows) == 3 * 2 + 1
    for row in rows:
        plan = plan_matrix(request(row["command"], data=tiny.root, out=tiny.out))
        own = row["detector"], row["method"], row["settings"], int(row["missing"])
        assert [cell.key[1:5] for cell in plan.cells] == [own] * int(row["n"])
        assert plan.stages["cached"].all()


def test_a_users_method_is_named_within_its_file_and_brings_its_summary(tiny, missdet, commands):
    (file := tiny.root / "mine.py").write_text(IMPORTS + METHOD.format(name="first"))
    commands.run("mine.py,source-only")
    file.write_text(file.read_text() + METHOD.format(name="second"))
    submit = "submit", "out", "--authors", "The testers"
    assert missdet(*submit)[0] == 0
    own, built_in = map(read_entry, entry_folders(Path("leaderboard")))
    assert request(own.command).methods == "mine.py:first"
    assert (own.credit.summary, built_in.credit.summary) == ("Is called first, e.g. here.", "")

    submit += "--replace", "--summary", "Mine."
    assert "--summary fits one method" in missdet(*submit)[0]
    assert missdet(*submit, "--methods", "first")[0] == 0
    assert read_entry(entry_folders(Path("leaderboard"))[0]).credit.summary == "Mine."
