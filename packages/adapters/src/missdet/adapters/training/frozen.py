"""A pretrained model that takes part in training, and is neither changed nor stored by it."""

from typing import Any

from torch import nn


class Frozen(nn.Module):
    """Stands for a model in calls and attributes, but has no parameters and no state.

    So it may be part of a module that trains. Gradients pass through it to its inputs.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        vars(self)["_model"] = model.eval().requires_grad_(False)  # not a child

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self._model(*inputs, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_model"], name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Frozen":
        return self
