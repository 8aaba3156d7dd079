"""A table in a track file takes effect, is refused, or gets a notice. None is passed over."""

import re

import pytest

from missdet.splits import InputError


def plan_with(tiny, text, **options):
    tiny.track.write_text(f"{tiny.track.read_text()}{text}\n")
    return tiny.plan(**options)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[methods.jiont]", "Write [methods.joint]"),
        ("[methods.Joint]", "Write [methods.joint]"),
        ("[methods.source_only]", "Write [methods.source-only]"),
        ("[methods.unbiased-techer]", "Write [methods.unbiased-teacher]"),
        ('[methods."+joint"]', "Write [methods.joint]"),
        ('[methods."source-only+joint"]', "by method and not by chain. Write [methods.joint]"),
        ('[methods."mine.py"]', "Name the method, and not its file"),
        ("[methods.schedule]", "For all methods, write [schedule]"),
        ("[methods.yolo11n]", "which is a detector"),
        ("[methods.joint.shedule]", "has no setting 'shedule'"),
        ("[with.plian.schedule]", "Write [with.plain]"),
        ("[with.resnet18_s8.schedule]", "Write [with.resnet18-s8]"),
        ("[with.joint.schedule]", "`with` takes a detector's name first"),
        ('[with."my_net.py".schedule]', "Write [with.my-net]"),
        ("[with.vgg16.shedule]", "[with.vgg16] has no setting 'shedule'"),
        ("[with.vgg16.methods.jiont]", "[with.vgg16.methods.jiont]. Write [methods.joint]"),
    ],
)
def test_a_misspelt_or_misplaced_table_is_refused(tiny, table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan_with(tiny, f"{table}\nsteps = 3")


@pytest.mark.parametrize(
    "table",
    [
        "[methods.fda]",
        "[methods.joint2]",
        "[methods.active-teacher]",
        "[with.fcos.augment]",
        "[with.resnet5O-fpn.augment]",
    ],
)
def test_a_table_for_something_outside_the_run_gets_a_notice(tiny, caplog, table):
    plan_with(tiny, f"{table}\nblur = 1")
    assert "that is not in this run" in caplog.text


def test_a_table_that_others_are_like_gets_none(tiny, caplog):
    plan_with(tiny, '[methods.shared]\nstrong = false\n[methods.finetune]\nlike = "shared"')
    assert not caplog.text


def test_changes_to_another_detector_reach_it(tiny):
    table = '[with.resnet18-s8.detector]\nweights = "none"\nhidden = 24'
    [cell] = plan_with(tiny, table, detector="resnet18-s8").cells
    assert cell.stages[0].inputs["detector"]["hidden"] == 24
    assert tiny.plan().cells[0].stages[0].inputs["detector"]["hidden"] == 128
