"""A wrong setting's message names the one that was meant."""

import pytest

from missdet.splits import InputError


def refusal(tiny, changes=()):
    with pytest.raises(InputError) as refused:
        tiny.plan("+dcip", changes)
    return str(refused.value)


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ("schedule.lr", "Did you mean 'schedule.rate'?"),
        ("schedule.learning-rate", "Did you mean 'schedule.rate'?"),
        ("schedule.batch_size", "Did you mean 'schedule.batch'?"),
        ("schedule.epochs", "Did you mean 'schedule.steps'? It counts updates, not epochs."),
        ("schedule.optimizer", "Did you mean 'schedule.optimiser'?"),
        ("schedule.momentun", "Did you mean 'schedule.momentum'?"),
        ("lr", "'lr' has no owner. Did you mean 'schedule.rate'?"),
        ("steps", "Did you mean 'schedule.steps'?"),
        ("epochs", "Did you mean 'schedule.steps'? It counts updates, not epochs."),
        ("lambda", "Did you mean 'dcip.lambda'?"),
        ("optimizer.lr", "'optimizer' is not in this run. Did you mean 'schedule.rate'?"),
        ("source_only.strong", "Did you mean 'source-only.strong'?"),
        ("dcip.lr", "The method dcip has no setting 'lr'. Did you mean 'schedule.rate'?"),
        ("dcip.epochs", "Did you mean 'class_epochs' or 'domain_epochs'?"),
        ("detector.imgsz", "Did you mean 'sizing.short'?"),
        ("detector.sizing.xyz", "There are: short, test_short, long, pad."),
        ("augment.gray", "Did you mean 'grey'?"),
        (
            "xyz",
            "OWNER is one of detector, augment, schedule, source-only, unbiased-teacher, dcip.",
        ),
        ("joint.strong", "Use detector, augment, schedule, source-only, unbiased-teacher, dcip."),
    ],
)
def test_set(tiny, given, remedy):
    assert refusal(tiny, [f"{given}=1"]).endswith(remedy)


@pytest.mark.parametrize(
    ("start", "end", "meant"),
    [
        ("lr = 0.1\n", "", "schedule.rate"),
        ("", "[schedule]\nbatch_size = 2", "schedule.batch"),
        ("", "[methods.cdg]\nlr = 0.1", "schedule.rate"),
        ("", "[methods.d-adapt.box.shedule]", "box.schedule"),
        ("", "[with.vgg16]\noptimizer = 'adam'", "schedule.optimiser"),
        ("", "[dev]\nfile = ['test']", "dev.files"),
    ],
)
def test_a_track_file(tiny, start, end, meant):
    tiny.track.write_text(f"{start}{tiny.track.read_text()}\n{end}\n")
    assert refusal(tiny).endswith(f"Did you mean '{meant}'?")


@pytest.mark.parametrize("given", ["lr", "schedule.lr", "source-only.lr"])
def test_adapt(tiny, missdet, given):
    data = "--source", "source", "--target", "target", "--missing", "3"
    options = "--detector", "plain", "--devices", "cpu", "--out", "model"
    message, _ = missdet("adapt", *data, *options, "--set", f"{given}=0.1")
    assert message.endswith("Did you mean 'schedule.rate'?")
