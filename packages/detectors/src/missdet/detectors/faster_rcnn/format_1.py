"""Reading the weights of format 1, which kept pretrained layers as they run, and not as timm's."""

import re

import torch
from torch import Tensor, nn

_FOLDED = re.compile(r"(?P<block>.+)\.(?:convs\.(?P<index>\d)|(?P<shortcut>shortcut)|conv1)\.scale")
_WRAPPED = re.compile(r"(backbone\.body\.\w+)\.conv\.(weight|bias)")


def upgrade_state(detector: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """A hook before `load_state_dict`. It leaves a state of any later format as it is."""
    own = dict(detector.named_parameters())
    for key in [key.removeprefix(prefix) for key in state if key.startswith(prefix)]:
        if key not in own and (wrapped := _WRAPPED.fullmatch(key)):
            state[prefix + wrapped.expand(r"\1.\2")] = state.pop(prefix + key)
        elif folded := _FOLDED.fullmatch(key):
            number = int(folded["index"] or 0) + 1
            names = ("downsample.0", "downsample.1") if folded["shortcut"] else None
            conv, norm = (
                f"{folded['block']}.{n}" for n in names or (f"conv{number}", f"bn{number}")
            )
            old = prefix + key.removesuffix("scale")
            weight, scale, shift = (state.pop(old + name) for name in ("weight", "scale", "shift"))
            variance = 1 - detector.get_submodule(norm).eps  # type: ignore[operator]
            state[f"{prefix}{conv}.weight"] = weight
            state[f"{prefix}{norm}.weight"], state[f"{prefix}{norm}.bias"] = scale.flatten(), shift
            state[f"{prefix}{norm}.running_mean"] = torch.zeros_like(shift)
            state[f"{prefix}{norm}.running_var"] = torch.ones_like(shift) * variance
            state[f"{prefix}{norm}.num_batches_tracked"] = torch.tensor(0)
