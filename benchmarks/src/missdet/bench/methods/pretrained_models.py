"""The pretrained models that a method declares: fetched before it trains, and hashed."""

import re
from contextlib import suppress
from pathlib import Path

from missdet.adapters.declaration import LOCAL_DIR
from missdet.bench.config import Table
from missdet.bench.files.checks import read_json
from missdet.bench.hashing import digest, file_digest
from missdet.bench.methods.method import Method, PretrainedModel
from missdet.splits.errors import InputError

_WEIGHTS, _INDEX, _CONFIG = "model.safetensors", "model.safetensors.index.json", "config.json"


def model_digest(path: Path) -> str:
    if path.is_file():
        return file_digest(path)
    return digest([file_digest(path / name) for name in _files_of(path)])


def model_names(method: Method, settings: Table) -> list[str]:
    """The declared ones, with a setting's value in place of its name in braces."""
    names = []
    for declared in method.declared.models:
        if not (braced := re.fullmatch(r"\{(\w+)\}", declared)):
            names.append(declared)
        elif isinstance(name := settings.get(braced[1]), str):
            names.append(name)
        else:
            raise InputError(
                f"{method.name} declares the model {declared}. Give it a text setting of that name."
            )
    return list(dict.fromkeys(names))


def fetch_model(method: Method, name: str, download: bool = True) -> PretrainedModel | None:
    """None where a hub model has yet to be downloaded, and `download` is false."""
    where = f"{method.name} declares the model {name}"
    if name.endswith(".safetensors"):
        if not (path := method.file.parent / Path(name).expanduser()).is_file():
            raise InputError(f"{where}, but there is no file {path}. Check the path.")
    elif name.startswith(LOCAL_DIR):
        path = Path(name.removeprefix(LOCAL_DIR))
        if absent := [file for file in _files_of(path) if not (path / file).is_file()]:
            raise InputError(f"{where}, but there is no file {path / absent[0]}. Check the path.")
    elif name.endswith((".pt", ".pth", ".bin", ".ckpt", ".pkl")):
        raise InputError(f"{where}, a pickle, which can run code. Use a .safetensors file.")
    else:
        repository = name if "/" in name else f"timm/{name}"
        try:
            if not (folder := _cached(repository)) and not download:
                return None
            path = folder or _download(repository)
        except Exception as error:  # the hub raises many kinds
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{where}, which cannot be fetched: {reason}\n"
                "Name a hub model that has safetensors, such as timm/resnet18.tv_in1k, or a file."
            ) from None
    return PretrainedModel(name, path, model_digest(path))


def _files_of(folder: Path) -> list[str]:
    shards = read_json(folder / _INDEX).get("weight_map", {}).values()
    return [_CONFIG, *(sorted(set(shards)) or [_WEIGHTS])]


def _cached(repository: str) -> Path | None:
    """The hub is not asked again, so a model stays the same from one run to the next."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(config := try_to_load_from_cache(repository, _CONFIG), str):
        return None
    folder = Path(config).parent
    return folder if all((folder / name).is_file() for name in _files_of(folder)) else None


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    folder = Path(hf_hub_download(repository, _CONFIG)).parent
    for optional in _INDEX, "preprocessor_config.json":
        with suppress(EntryNotFoundError):
            hf_hub_download(repository, optional, revision=folder.name)
    for name in _files_of(folder):
        hf_hub_download(repository, name, revision=folder.name)
    return folder
