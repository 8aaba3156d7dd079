"""Backbones rewritten to pass over each map less often, with the same results and gradients.

A frozen batch norm folds into its convolution. On a GPU the shift, the shortcut and the ReLU that
follow run inside that convolution's kernel too. The state keeps timm's keys.
"""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers.norm_act import freeze_batch_norm_2d
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from missdet.detectors.ops import winograd

Geometry = tuple[Any, Any, Any, int]
"""A convolution's stride, padding, dilation and groups."""


def geometry_of(conv: nn.Conv2d) -> Geometry:
    return conv.stride, conv.padding, conv.dilation, conv.groups


class _ConvRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        geometry: Geometry,
    ) -> Tensor:
        if shortcut is None:
            out = torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        else:
            out = torch.cudnn_convolution_add_relu(x, weight, shortcut, 1, bias, *geometry)
        ctx.save_for_backward(x, weight, out)
        ctx.geometry = geometry
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, out = ctx.saved_tensors
        *shape, groups = ctx.geometry
        gradient = torch.ops.aten.threshold_backward(gradient, out, 0)
        inputs = torch.ops.aten.convolution_backward(
            gradient,
            x,
            weight,
            [len(weight)],
            *shape,
            False,
            [0, 0],
            groups,
            ctx.needs_input_grad[:3],
        )
        return *inputs, gradient if ctx.needs_input_grad[3] else None, None


def _has_kernel(x: Tensor) -> bool:
    cudnn = x.is_cuda and not torch.version.hip  # ROCm's tensors are `cuda` too
    return cudnn and torch.is_autocast_enabled("cuda")


def conv_relu(
    x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry, shortcut: Tensor | None = None
) -> Tensor:
    """relu(conv(x) + shortcut), which cuDNN runs as one kernel in bf16."""
    if _has_kernel(x):
        x, weight, bias = (tensor.bfloat16() for tensor in (x, weight, bias))
        added = None if shortcut is None else shortcut.bfloat16()
        return _ConvRelu.apply(x, weight, bias, added, geometry)
    out = winograd.conv2d(x, weight, bias, *geometry)
    return (out if shortcut is None else out.add_(shortcut)).relu_()


class FoldedNorm(nn.Module):
    """Holds a frozen batch norm's state. The FoldedConv before it does its work."""

    scale: Tensor
    shift: Tensor

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.eps = norm.eps
        for name, tensor in norm.state_dict().items():
            self.register_buffer(name, tensor)
        self.register_buffer("scale", torch.empty(norm.num_features, 1, 1, 1), persistent=False)
        self.register_buffer("shift", torch.empty(norm.num_features), persistent=False)
        self.register_load_state_dict_post_hook(FoldedNorm._refresh)
        self._refresh()

    def _refresh(self, _keys: object = None) -> None:
        """In place, because CUDA graphs point at the results."""
        state = self.state_dict()
        scale = state["weight"] * (state["running_var"] + self.eps).rsqrt()
        self.scale.copy_(scale.view_as(self.scale))
        self.shift.copy_(state["bias"] - state["running_mean"] * scale)

    def forward(self, x: Tensor) -> Tensor:
        return x


class FoldedConv(nn.Module):
    """A convolution, its frozen batch norm and, with `relu`, the ReLU after them.

    The norm's scale stays apart from the weight, so training is the same as without the fold.
    """

    norm: FoldedNorm

    def __init__(self, conv: nn.Conv2d, norm: FoldedNorm, relu: bool) -> None:
        super().__init__()
        self.weight, self.geometry, self.relu = conv.weight, geometry_of(conv), relu
        vars(self)["norm"] = norm  # not a child: its state is under its own name, as in timm

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        weight = self.weight * self.norm.scale
        if self.relu:
            return conv_relu(x, weight, self.norm.shift, self.geometry, shortcut)
        return F.conv2d(x, weight, self.norm.shift, *self.geometry)


def _fold(parent: nn.Module, conv: str, norm: str, relu: bool) -> FoldedConv:
    """Replace two of a module's children, a convolution and its batch norm."""
    children: Any = dict(parent.named_children())
    parent.add_module(norm, folded_norm := FoldedNorm(children[norm]))
    parent.add_module(conv, folded := FoldedConv(children[conv], folded_norm, relu))
    return folded


class FoldedBlock(nn.Module):
    """A ResNet block of folded convolutions."""

    def __init__(self, block: BasicBlock | Bottleneck) -> None:
        super().__init__()
        layers = nn.Conv2d | nn.BatchNorm2d
        names = [name for name, layer in block.named_children() if isinstance(layer, layers)]
        pairs = zip(names[::2], names[1::2], strict=True)
        self.convs = [_fold(block, conv, norm, relu=True) for conv, norm in pairs]
        for name in names:
            self.add_module(name, block.get_submodule(name))
        if block.downsample:
            _fold(block.downsample, "0", "1", relu=False)
        self.downsample = block.downsample or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        *first, last = self.convs
        shortcut = self.downsample(x)
        for conv in first:
            x = conv(x)
        return last(x, shortcut)


class ConvRelu(nn.Module):
    """A convolution with a bias, and the ReLU after it."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert conv.bias is not None
        self.weight, self.bias, self.geometry = conv.weight, conv.bias, geometry_of(conv)

    def forward(self, x: Tensor) -> Tensor:
        return conv_relu(x, self.weight, self.bias, self.geometry)


def _is_plain(block: nn.Module) -> bool:
    """Whether a ResNet block is free of attention, anti-aliasing and other extras."""
    plain = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity, nn.Sequential)
    kinds = {type(module) for module in block.modules()} - {type(block)}
    down = block.downsample
    return kinds <= set(plain) and (down is None or len(list(down.children())) == 2)  # type: ignore[union-attr]


def fuse(network: nn.Module) -> nn.Module:
    """Freeze every batch norm, and fuse what is known to run in sequence: ResNets and VGGs."""
    resnet = any(isinstance(module, BasicBlock | Bottleneck) for module in network.modules())
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if type(child) in (BasicBlock, Bottleneck) and _is_plain(child):
                setattr(parent, name, FoldedBlock(child))  # type: ignore[arg-type]
    top = list(network.named_children())
    if resnet and [type(layer) for _, layer in top[:3]] == [nn.Conv2d, nn.BatchNorm2d, nn.ReLU]:
        _fold(network, "conv1", "bn1", relu=True)
        network.act1 = nn.Identity()
    for (first, conv), (second, relu) in pairwise(top):
        if type(conv) is nn.Conv2d and conv.bias is not None and type(relu) is nn.ReLU:
            setattr(network, first, ConvRelu(conv))
            setattr(network, second, nn.Identity())
    return freeze_batch_norm_2d(network)
