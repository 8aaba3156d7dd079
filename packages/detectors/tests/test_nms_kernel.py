"""The GPU's suppression kernel, as far as it can be checked without a GPU."""

import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")


def test_the_interpreted_kernel_equals_torchvision():
    script = """
import torch
from missdet.detectors.ops import nms, nms_kernel
torch.manual_seed(0)
corner = torch.rand(3, 150, 2) * 50
boxes = torch.cat([corner, corner + 5 + torch.rand(3, 150, 2) * 30], 2)
for count in 20, 150:
    inputs = boxes, torch.tensor([150, 70, 0]), 0.4, count
    print(torch.equal(nms._survivors(*inputs), nms_kernel.survivors(*inputs)))
"""
    interpreted = os.environ | {"TRITON_INTERPRET": "1"}  # read when Triton is first imported
    printed = subprocess.check_output([sys.executable, "-c", script], env=interpreted, text=True)
    assert printed.split() == ["True", "True"]


@pytest.mark.parametrize(
    ("name", "constants"), [("_mark", {"ROWS": 64}), ("_sweep", {"WIDTH": 512})]
)
def test_the_kernel_compiles_for_a_gpu(name, constants):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from missdet.detectors.ops import nms_kernel

    kernel = getattr(nms_kernel, name)
    types = {
        "boxes": "*fp32",
        "counts": "*i64",
        "clashes": "*i32",
        "kept": "*i64",
        "overlap": "fp32",
    }
    types |= dict.fromkeys(constants, "constexpr")
    source = ASTSource(
        kernel, {each: types.get(each, "i32") for each in kernel.arg_names}, constants
    )
    assert triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"]
