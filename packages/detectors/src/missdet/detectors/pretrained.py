"""The one loader of pretrained weights. It reads safetensors only, since a pickle can run code."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

_PICKLE = "its weights are a pickle, which can run code; use a .safetensors file"
_listeners: list[list[str]] = []


@contextmanager
def noting_loads() -> Iterator[list[str]]:
    """Gives a list that gains each file that is read in the block, or each hub model's name."""
    loads: list[str] = []
    _listeners.append(loads)
    try:
        yield loads
    finally:
        _listeners.pop()


def read_weights(file: str | Path) -> dict[str, Tensor]:
    """A safetensors file's tensors, whatever its name ends in."""
    return _read(file, str(file))


def _read(file: str | Path, name: str) -> dict[str, Tensor]:
    for loads in _listeners:
        loads.append(name)
    try:
        return load_file(file)
    except SafetensorError as error:
        with Path(file).open("rb") as opened:
            pickled = opened.read(1) == b"\x80" or zipfile.is_zipfile(opened)  # torch.save's forms
        reason = _PICKLE if pickled else f"it is not a whole safetensors file ({error})"
        raise ValueError(f"{file}: {reason}") from None


def timm_model(name: str, weights: str | Path, **options: Any) -> nn.Module:
    """One of timm's models. `weights` is "hub", "none", or a safetensors file."""
    if weights == "none":
        return timm.create_model(name, **options)
    state = _read(_hub_file(name), name) if weights == "hub" else read_weights(weights)
    if not state:
        raise ValueError(f"{weights} holds no weights")
    # Handed the tensors, timm opens no file itself.
    given = {"state_dict": dict(state), "source": ""}
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=given, **options)
    if weights != "hub" and (unfilled := _unfilled(model, state)):
        raise ValueError(
            f"{weights} is not a state of {name}: it has nothing for {unfilled[0]} and "
            f"{len(unfilled) - 1} more. Its own keys are like {min(state)}"
        )
    return model


def _hub_file(name: str) -> Path:
    with torch.device("meta"):
        config: Any = timm.create_model(name).pretrained_cfg
    if config.get("source") == "local-dir":
        return Path(config["file"], "model.safetensors")
    if not config.get("hf_hub_id"):
        raise ValueError(f"{name} has no weights on the Hugging Face hub")
    repository, _, revision = config["hf_hub_id"].partition("@")
    stem = Path(config.get("hf_hub_filename") or "model").stem.replace("pytorch_model", "model")
    file, commit = f"{stem}.safetensors", revision or None
    # The hub is not asked again, so weights stay the same from stage to stage, and offline too.
    if isinstance(cached := try_to_load_from_cache(repository, file, revision=commit), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, file, revision=commit))
    except LocalEntryNotFoundError:  # the hub is out of reach
        raise
    except EntryNotFoundError:
        raise ValueError(f"{repository}: {_PICKLE}") from None


def _unfilled(model: nn.Module, state: dict[str, Tensor]) -> list[str]:
    """The model's tensors that did not come from `state`.

    timm renames keys as it loads, and passes over unknown ones, so tensors are known by value.
    """

    def signature(tensor: Tensor) -> tuple[float, ...]:
        return tensor.numel(), *map(float, tensor.detach().float().aminmax())

    given = {signature(tensor) for tensor in state.values() if tensor.numel()}
    statistics = [(name, x) for name, x in model.named_buffers() if ".running_" in name]
    return [n for n, x in (*model.named_parameters(), *statistics) if signature(x) not in given]
