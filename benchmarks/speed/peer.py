"""torchvision's Faster R-CNN with the architecture, settings and weights of one of ours."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from missdet.adapters.devices import Hardware
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.ops.fusing import ConvRelu, FoldedBlock, FoldedConv, FoldedNorm


class Setting(NamedTuple):
    bf16: bool
    channels_last: bool
    fused_norm: bool  # BatchNorm2d in evaluation mode, which is faster than FrozenBatchNorm2d


SETTINGS = {
    "default": Setting(bf16=False, channels_last=False, fused_norm=False),
    "fused norm": Setting(bf16=False, channels_last=True, fused_norm=True),
    "bf16": Setting(bf16=True, channels_last=True, fused_norm=False),
    "bf16, fused norm": Setting(bf16=True, channels_last=True, fused_norm=True),
}


def settings_for(hardware: Hardware) -> dict[str, Setting]:
    """Without bf16 where it would be emulated, which is many times slower."""
    return {name: each for name, each in SETTINGS.items() if hardware.bf16 or not each.bf16}


class _Maps(nn.Module):
    def __init__(self, ours: FasterRcnn, setting: Setting) -> None:
        super().__init__()
        self.body, self.neck = _unfused(ours.backbone.body, setting), ours.neck
        self.out_channels = ours.neck.channels
        self.layout = torch.channels_last if setting.channels_last else torch.contiguous_format

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        maps = self.neck(self.body(pixels.contiguous(memory_format=self.layout)))
        return {str(number): level for number, level in enumerate(maps)}


class _Block(nn.Module):
    """A ResNet block as torchvision runs it."""

    def __init__(self, block: FoldedBlock, setting: Setting) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_unfused(conv, setting) for conv in block.convs))
        self.layers[-1] = self.layers[-1][:-1]  # the last ReLU follows the sum
        self.shortcut = _unfused(block.downsample, setting)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x).add_(self.shortcut(x)).relu_()


def _unfused(module: nn.Module, setting: Setting) -> nn.Module:
    """The module with each convolution, frozen norm and ReLU on its own again."""
    if isinstance(module, FoldedBlock):
        return _Block(module, setting)
    if isinstance(module, FoldedNorm):  # it goes with its convolution
        return nn.Identity()
    if isinstance(module, ConvRelu | FoldedConv):
        width, inputs, size, _ = module.weight.shape
        conv = nn.Conv2d(inputs, width, size, *module.geometry, bias=False)
        conv.weight = module.weight
        if isinstance(module, ConvRelu):
            conv.bias = module.bias
            return nn.Sequential(conv, nn.ReLU(inplace=True))
        norm = nn.BatchNorm2d(width) if setting.fused_norm else FrozenBatchNorm2d(width)
        norm.requires_grad_(False).load_state_dict(module.norm.state_dict())
        return nn.Sequential(conv, norm, *[nn.ReLU(inplace=True)] * module.relu)
    for name, child in module.named_children():
        setattr(module, name, _unfused(child, setting))
    return module


def _head(ours: FasterRcnn, setting: Setting) -> nn.Module:
    if ours.settings.head == "resnet":
        stage = _unfused(ours.head.get_submodule("stage"), setting)
        return nn.Sequential(stage, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    head, state = TwoMLPHead(ours.neck.channels * ours.settings.pool**2, ours.width), {}
    for name, tensor in ours.head.state_dict().items():
        state[name.replace("1.", "fc6.").replace("3.", "fc7.")] = tensor
    channels_first = state["fc6.weight"].unflatten(1, (-1, ours.neck.channels)).mT.flatten(1)
    head.load_state_dict(state | {"fc6.weight": channels_first})
    return head


def _predictor(ours: FasterRcnn) -> nn.Module:
    predictor, state = FastRCNNPredictor(ours.width, ours.classes + 1), {}
    for kind, tensor in ours.predict.classifier.state_dict().items():
        state[f"cls_score.{kind}"] = tensor.roll(1, 0)  # their background comes first
    for kind, tensor in ours.predict.regressor.state_dict().items():
        every = [tensor] * (ours.classes if ours.settings.agnostic else 1)
        state[f"bbox_pred.{kind}"] = torch.cat([tensor[:4], *every])
    predictor.load_state_dict(state)
    return predictor


def torchvision_twin(ours: FasterRcnn, setting: Setting) -> FasterRCNN:
    """It takes images that are already at their size, as ours does."""
    ours = copy.deepcopy(ours)
    settings, levels = ours.settings, len(ours.neck.pooled_strides)
    model = FasterRCNN(
        _Maps(ours, setting),
        image_mean=ours.backbone.mean.flatten().tolist(),
        image_std=ours.backbone.std.flatten().tolist(),
        size_divisible=settings.sizing.pad,
        rpn_anchor_generator=AnchorGenerator(
            tuple(ours.rpn.sizes), (settings.anchor_ratios,) * len(ours.rpn.sizes)
        ),
        rpn_pre_nms_top_n_train=settings.train_proposals[0],
        rpn_post_nms_top_n_train=settings.train_proposals[1],
        rpn_pre_nms_top_n_test=settings.test_proposals[0],
        rpn_post_nms_top_n_test=settings.test_proposals[1],
        rpn_batch_size_per_image=settings.anchor_samples,
        box_roi_pool=MultiScaleRoIAlign(list(map(str, range(levels))), settings.pool, 2),
        box_head=_head(ours, setting),
        box_predictor=_predictor(ours),
        box_batch_size_per_image=settings.roi_samples,
    )
    model.transform.resize = lambda image, target=None: (image, target)
    state = {f"conv.0.0.{kind}": x for kind, x in ours.rpn.conv.state_dict().items()}
    for kind, tensor in ours.rpn.output.state_dict().items():
        anchors = tensor.unflatten(0, (-1, 5))
        for name, part in (
            ("cls_logits", anchors[:, 0]),
            ("bbox_pred", anchors[:, 1:].flatten(0, 1)),
        ):
            state[f"{name}.{kind}"] = part[..., None, None] if kind == "weight" else part
    model.rpn.head.load_state_dict(state)
    return model.to(ours.backbone.mean.device, memory_format=model.backbone.layout)
