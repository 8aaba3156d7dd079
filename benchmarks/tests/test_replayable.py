"""Without a GPU: a step that is marked static does nothing that a CUDA graph cannot replay."""

import contextlib

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from missdet.adapters.training.logbook import Logbook, Watcher
from missdet.adapters.training.loop import Loop
from missdet.bench.methods.catalogue import parse_chains
from missdet.detectors.batches import Images
from missdet.detectors.ops import nms

FACTORIES = {
    "arange",
    "empty",
    "eye",
    "full",
    "linspace",
    "ones",
    "rand",
    "randint",
    "randn",
    "zeros",
}
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class HostTensors(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        assert name not in ("tensor", "tolist", "numpy", "cpu"), f"{name} crosses to the host"
        assert name not in FACTORIES or "device" in (kwargs or {}), f"{name} has no device"
        return function(*args, **kwargs or {})


class DeviceReads(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.index.Tensor:
            assert all(i is None or i.dtype != torch.bool for i in args[1]), "a mask as an index"
        else:
            assert not READS & set(operator.tags), f"{operator} reads from the device"
            assert operator is not torch.ops.aten.lift_fresh.default, "a list as a tensor"
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(
    "fault",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x[[0]], lambda x: torch.ones(2)],
)
def test_the_check_notices(fault):
    x = torch.ones(2)
    with pytest.raises(AssertionError), HostTensors(), DeviceReads():
        fault(x)


def test_static_steps_could_be_replayed(tiny, monkeypatch):
    backward, survivors, checked = Loop._backward, nms._survivors, set()

    def strict(loop, batches, **options):
        backward(loop, batches)  # as before a capture, this fills the caches of constants
        with contextlib.ExitStack() as modes:
            if loop.training.static:
                checked.add(loop.training.name)
                modes.enter_context(HostTensors()), modes.enter_context(DeviceReads())
            return backward(loop, batches, **options)

    def exempt(*inputs):  # a GPU runs the kernel in its place
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return survivors(*inputs)

    monkeypatch.setattr(Loop, "_backward", strict)
    monkeypatch.setattr(nms, "_survivors", exempt)
    monkeypatch.setattr("missdet.detectors.faster_rcnn.model.FasterRcnn.static", True)
    results = tiny.run("all")
    assert tiny.run("source-only+infill", ["infill.way=redraw"])["status"].to_list() == ["ok"]
    assert results["cause"].drop_nulls().to_list() == []
    assert len(results) == len(parse_chains("all", "source-only"))
    assert {"teach", "align", "joint", "redrawn", "recall domain", "category adaptor 1"} <= checked


def test_logging_in_a_loss_could_be_replayed():
    logbook, values = Logbook(Watcher(), torch.device("cpu")), torch.ones(2, 2)
    with logbook.page(keeps_images=False) as page, HostTensors(), DeviceReads():
        logbook.number("tensor", values > 0)
        logbook.number("constant", 2)
        logbook.images("view", Images(values, values), None)
    assert page.numbers == {"tensor": 1, "constant": 2}
    assert not page.images
