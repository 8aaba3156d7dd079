import json
import shutil

import polars as pl
import pytest
from PIL import Image
from rich.console import Console

from missdet.bench.code_hash import code_digest
from missdet.bench.methods.sweeps import parse_sweeps
from missdet.bench.report.terminal import print_results
from missdet.splits import InputError

ROWS = "source-only,unbiased-teacher,+joint,upper-bound"


def to_train(plan):
    return [label.split()[0] for label in plan.stages.filter(~pl.col("cached"))["stage"]]


def test_shared_stages_are_planned_once_and_a_dry_run_writes_nothing(tiny):
    # Of four classes, miss10 and miss20 remove the same one.
    plan = tiny.plan(ROWS, matrix="miss10,miss20,miss50", seeds="0..1")
    names = to_train(plan)
    assert len(plan.cells) == 24
    assert {name: names.count(name) for name in names} == {
        "source-only": 2,
        "unbiased-teacher": 4,
        "unbiased-teacher+joint": 4,
        "upper-bound": 2,
    }
    assert not tiny.out.exists()


def test_results_add_up_over_commands(tiny):
    tiny.run("source-only", matrix="miss0,miss25")
    tiny.run("+dcip", ["dcip.lambda=0.5,2"])
    tiny.run("source-only")
    results = pl.read_csv(tiny.out / "results.csv")
    assert results.select("method", "missing", "status").rows() == [
        *(("source-only", ratio, "ok") for ratio in (0, 25)),
        *[("unbiased-teacher+dcip", 25, "ok")] * 2,
    ]
    assert [text.split()[0] for text in results["settings"][2:]] == [
        "dcip.lambda=0.5",
        "dcip.lambda=2",
    ]
    assert results["AP50_missing"].is_null().to_list() == [True, False, False, False]
    stage = json.loads((tiny.out / "stages" / results["stage"][3] / "stage.json").read_text())
    assert stage["settings"]["lambda_"] == 2


def test_only_stages_that_saw_a_change_train_again(tiny):
    tiny.run(ROWS)
    assert to_train(tiny.plan(ROWS)) == []
    assert to_train(tiny.plan(ROWS, ["joint.strong=false"])) == ["unbiased-teacher+joint"]

    kept = (i for i, rows in tiny.objects.items() if all(row[0] != "3" for row in rows))
    image = next(i for i in kept if i.parent.name == "target")
    tiny.annotate(image, [("0", 1, 1, 20, 20)])
    assert to_train(tiny.plan(ROWS)) == ["unbiased-teacher+joint", "upper-bound"]
    Image.new("RGB", (64, 32)).save(image)
    assert to_train(tiny.plan(ROWS)) == [
        "unbiased-teacher",
        "unbiased-teacher+joint",
        "upper-bound",
    ]


def test_moving_the_data_and_the_output_trains_nothing(tiny, tmp_path_factory):
    tiny.run(ROWS)
    moved = shutil.copytree(tiny.root, tmp_path_factory.mktemp("moved") / "all")
    assert to_train(tiny.plan(ROWS, data=moved, out=moved / "out")) == []


def test_a_diverged_stage_stays_in_the_table_and_the_rest_goes_on(tiny):
    results = tiny.run(ROWS, ["unbiased-teacher.target_weight=inf"])
    assert results["status"].to_list() == ["ok", "diverged", "diverged", "ok"]
    assert "step 1 of 'teach'" in results["cause"][2]
    assert (tiny.out / "results.csv").read_text().count("diverged") == 2


def test_code_hashes_follow_behaviour_and_imports(tmp_path):
    def hashed(method, helper="RATE = 1"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        (folder / "helper.py").write_text(helper)
        (folder / "mine.py").write_text(f"import helper\n{method}")
        return code_digest(folder / "mine.py")

    plain = hashed("def f(x): return x + 1")
    assert plain == hashed('def f(x):\n    """Adds."""\n    return (x +\n 1)  # one')
    assert plain != hashed("def f(x): return x + 2")
    assert plain != hashed("def f(x): return x + 1", "RATE = 2")


@pytest.mark.parametrize("module", ["missdet.bench.moved_away", "json"])
def test_a_module_that_cannot_be_found_is_not_hashed_as_empty(module):
    with pytest.raises(ModuleNotFoundError, match=module):
        code_digest("missdet.bench.config", module)


def test_an_image_of_another_size_than_stated_is_refused(tiny):
    Image.new("RGB", (30, 32)).save(tiny.root / "source" / "source03.png")
    with pytest.raises(InputError, match=r"source03.png is 30x32, but its annotation states 64x32"):
        tiny.run()


def test_the_table_shows_three_means_spread_failures_and_equal_ratios():
    runs = [
        {"method": "[b]m", "missing": ratio, "missing_classes": gone, "status": status, "AP50": ap}
        for ratio, gone in ((10, "z"), (20, "z"), (50, "y;z"))
        for status, ap in (("ok", 50.0), ("ok", 54.0), ("diverged", None))
    ]
    constant = dict.fromkeys(
        ("track", "detector", "on", "protocol", "settings", "unscored_classes"), ""
    )
    results = pl.DataFrame(
        [run | constant | {"AP50_kept": 60.0, "AP50_missing": 7.0} for run in runs]
    )
    console = Console(width=50, markup=False)
    with console.capture() as printed:
        print_results(results, console)
    text = printed.get()
    assert "miss10 = miss20" in text
    for expected in "[b]m", "52.0 / 60.0 /  7.0", "± 2.8 /  0.0 /  0.0 n=2", "1 diverged":
        assert text.count(expected) == 2  # too narrow for both columns, so there are two tables


@pytest.mark.parametrize(
    "value", ["0.1", "inf", "true", "none", "[8, 2]", "{short=[96], long=128}", "my files/é.pt"]
)
def test_a_rows_settings_can_be_given_to_set_again(value):
    [[change]] = parse_sweeps([f"detector.any={value}"], [])
    assert parse_sweeps(str(change).split(), []) == [[change]]


def test_another_programs_results_are_not_overwritten(tiny):
    (theirs := tiny.root / "results.csv").write_text("epoch,loss\n1,0.5\n")
    with pytest.raises(InputError, match="is not from missdet bench"):
        tiny.run(out=tiny.root)
    assert theirs.read_text() == "epoch,loss\n1,0.5\n"


def test_a_stage_is_not_labelled_with_a_later_stages_settings(tiny):
    labels = tiny.plan("+joint", ["joint.strong=false"]).stages["stage"]
    assert ["joint.strong" in label for label in labels] == [False, False, True]
