"""The second stage's layers: pooled regions to features, and features to classes and deltas."""

import torch
from torch import Tensor, nn

from missdet.detectors.ops.fusing import fuse
from missdet.detectors.pretrained import timm_model
from missdet.detectors.settings import FasterRcnnSettings


class _ResNetTop(nn.Module):
    """A ResNet's last stage, then the mean over positions."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, pooled: Tensor) -> Tensor:
        return self.stage(pooled.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).mean((1, 2))


def _mlp(inputs: int, hidden: int, dropout: float) -> nn.Sequential:
    def activation() -> nn.Module:  # one module, so that the layers' keys stay
        relu = nn.ReLU(inplace=True)
        return nn.Sequential(relu, nn.Dropout(dropout)) if dropout else relu

    first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden)
    return nn.Sequential(nn.Flatten(), first, activation(), second, activation())


def build_head(settings: FasterRcnnSettings, channels: int, load: bool) -> tuple[nn.Module, int]:
    """A module from [N, pool, pool, channels] to [N, D], and D."""
    if settings.head == "mlp":
        return _mlp(channels * settings.pool**2, settings.hidden, settings.dropout), settings.hidden
    if settings.neck != "none" or settings.stride != 16 or settings.head not in settings.backbone:
        raise ValueError(f"the head {settings.head!r} needs such a backbone, stride 16 and no neck")
    whole = timm_model(settings.backbone, settings.weights if load else "none")
    if settings.head == "resnet":
        stage = whole.get_submodule("layer4")
        top = _ResNetTop(stage if settings.weights == "none" else fuse(stage))
        return top, whole.get_parameter("fc.weight").shape[1]
    # timm holds VGG's fc6 and fc7 as convolutions.
    hidden = len(whole.get_parameter("pre_logits.fc2.weight"))
    with torch.device("meta"):
        head = _mlp(channels * settings.pool**2, hidden, settings.dropout)
    state = {}
    for place, name in (1, "fc1"), (3, "fc2"):
        layer = whole.get_submodule(f"pre_logits.{name}").state_dict()
        state[f"{place}.weight"] = layer["weight"].permute(0, 2, 3, 1).flatten(1)
        state[f"{place}.bias"] = layer["bias"]
    head.load_state_dict(state, assign=True)
    return head, hidden


class Predictor(nn.Module):
    """The classifier and the box regressor. They run in float32 whatever the precision."""

    def __init__(self, features: int, classes: int, agnostic: bool) -> None:
        super().__init__()
        self.classifier = nn.Linear(features, classes + 1)
        self.regressor = nn.Linear(features, 4 if agnostic else 4 * classes)
        for layer, spread in (self.classifier, 0.01), (self.regressor, 0.001):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[B, R, D] gives logits [B, R, K + 1], background last, and deltas [B, R, K or 1, 4]."""
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            return self.classifier(features), self.regressor(features).unflatten(-1, (-1, 4))
