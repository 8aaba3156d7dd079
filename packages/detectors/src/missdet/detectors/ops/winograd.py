"""3x3 convolutions for training on a CPU in float32, by Winograd's F(4x4, 3x3) and F(2x2, 3x3).

A 6x6 tile gives 4x4 outputs for 36 multiplications a pair of channels, where the direct way
takes 144 (Lavin and Gray, 2016). Results differ by about 1e-5 of their spread.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_POINTS = (0, 1, -1, 2, -0.5)  # at which the polynomials are evaluated, beside infinity
# With fewer channels or tiles, the transforms cost more than the products save.
_LEAST_CHANNELS, _LEAST_TILES = 128, 48


class _Tiling(NamedTuple):
    """The transforms for tiles that give `side` by `side` outputs. Shapes are for a side of 4."""

    side: int
    input: Tensor  # [36, 36]
    kernel: Tensor  # [36, 9]
    output: Tensor  # [16, 36]

    def grid(self, x: Tensor) -> torch.Size:
        """The images, rows and columns of tiles of a [B, C, H, W] map."""
        return torch.Size([len(x), *(-(-length // self.side) for length in x.shape[2:])])


def _tiling(side: int) -> _Tiling:
    def evaluation(coefficients: int) -> Tensor:
        """Takes a polynomial to its values."""
        powers = torch.vander(torch.tensor(_POINTS[: side + 1]).double(), coefficients, True)
        return torch.cat([powers, torch.eye(coefficients)[-1:]])

    on_one_axis = evaluation(side + 2).inverse().T, evaluation(3), evaluation(side).T
    return _Tiling(side, *(torch.kron(*[each.contiguous()] * 2).float() for each in on_one_axis))


_TILINGS = _tiling(4), _tiling(2)  # on a small map, the second's smaller kernels pay


def _apply(transform: Tensor, stack: Tensor, channels: int) -> Tensor:
    """[M, N] times what has N positions first and channels last, as [M, ..., channels]."""
    product = transform @ stack.reshape(transform.shape[1], -1)
    return product.view(len(transform), -1, channels)


def _transformed_tiles(x: Tensor, tiling: _Tiling) -> Tensor:
    """[36, tiles, C] of [B, C, H, W]."""
    (channels, height, width), side = x.shape[1:], tiling.side
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % side, 1, 1 + -height % side))
    tiles = padded.unfold(1, side + 2, side).unfold(2, side + 2, side)
    return _apply(tiling.input, tiles.permute(4, 5, 0, 1, 2, 3), channels)


def _overlap_add(tiles: Tensor) -> Tensor:
    """[6, 6, B, rows, columns, C] tiles, 4 apart, summed into [B, C, 4 rows + 4, 4 columns + 4]."""
    side, tiles = len(tiles) - 2, tiles.permute(2, 3, 0, 4, 1, 5)
    count, rows, _, columns, _, channels = tiles.shape
    whole = tiles.new_zeros(count, rows + 1, side, columns + 1, side, channels)
    whole[:, :-1, :, :-1] = tiles[:, :, :side, :, :side]
    whole[:, 1:, :2, :-1] += tiles[:, :, side:, :, :side]
    whole[:, :-1, :, 1:, :2] += tiles[:, :, :side, :, side:]
    whole[:, 1:, :2, 1:, :2] += tiles[:, :, side:, :, side:]
    return whole.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, tiling: _Tiling) -> Tensor:
        outputs, (height, width), side = len(weight), x.shape[2:], tiling.side
        taps = weight.permute(0, 2, 3, 1).flatten(1, 2)  # as channels-last weights already lie
        kernels = torch.bmm(tiling.kernel.expand(outputs, -1, -1), taps).transpose(0, 1)
        ctx.save_for_backward(x, kernels)  # the tiles would take over twice the memory of x
        ctx.tiling = tiling
        tiles = _apply(tiling.output, _transformed_tiles(x, tiling) @ kernels.mT, outputs)
        whole = tiles.view(side, side, *tiling.grid(x), outputs).permute(2, 3, 0, 4, 1, 5)
        whole = whole.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        return whole[:, :, :height, :width] + bias[:, None, None]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, kernels), tiling = ctx.saved_tensors, ctx.tiling
        (outputs, inputs), (height, width) = kernels.shape[1:], x.shape[2:]
        (count, rows, columns), side = tiling.grid(x), tiling.side
        padded = F.pad(gradient.permute(0, 2, 3, 1), (0, 0, 0, -width % side, 0, -height % side))
        tiles = padded.reshape(count, rows, side, columns, side, outputs).permute(2, 4, 0, 1, 3, 5)
        products = _apply(tiling.output.T, tiles, outputs)
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            tiles = _apply(tiling.input.T, products @ kernels, inputs)
            whole = _overlap_add(tiles.view(side + 2, side + 2, count, rows, columns, inputs))
            of_x = whole[:, :, 1 : height + 1, 1 : width + 1]
        if ctx.needs_input_grad[1]:
            of_kernels = (products.mT @ _transformed_tiles(x, tiling)).transpose(0, 1)
            taps = torch.bmm(tiling.kernel.T.expand(outputs, -1, -1), of_kernels)
            of_weight = taps.view(outputs, 3, 3, inputs).permute(0, 3, 1, 2)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum((0, 2, 3))
        return of_x, of_weight, of_bias, None


def conv2d(x: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    """`F.conv2d`, by Winograd where that trains faster. Without gradients it is never used."""
    training = (
        torch.is_grad_enabled() and weight.requires_grad and not torch.compiler.is_compiling()
    )
    if training and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        plain = weight.shape[2:] == (3, 3) and geometry == ((1, 1), (1, 1), (1, 1), 1)
        if plain and min(weight.shape[:2]) >= _LEAST_CHANNELS:
            for tiling in _TILINGS:
                if tiling.grid(x).numel() >= _LEAST_TILES:
                    return _Winograd.apply(x, weight, bias, tiling)
    return F.conv2d(x, weight, bias, *geometry)
