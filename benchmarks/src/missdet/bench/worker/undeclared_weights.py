"""Finding where a user's code loads pretrained weights that it has not declared.

It reads the source for the usual calls, so it catches a mistake and not a disguise.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from missdet.bench.code_hash import authors_files, syntax
from missdet.bench.families.loading import filled
from missdet.bench.runs.stage import Stage

_LOADERS = re.compile(
    r"(.+\.)?((?<!Embedding\.)from_pretrained|hf_hub_download|snapshot_download|load_file|"
    r"read_weights|timm_model|load_state_dict_from_url|hub\.load|torch\.load|jit\.load)"
)
_TORCHVISION_WEIGHTS = re.compile(r"_Weights|DEFAULT|IMAGENET|COCO_V")


def undeclared_weights(stage: Stage) -> list[str]:
    """Such calls in the stage's method and detector, each with its file and line."""
    found = list(_loads(stage.method.file, declares=bool(stage.models)))
    if filled(stage.detector).pretraining() == "none":
        found += _loads(stage.detector.family.file, declares=True)
    return found


def _loads(file: Path, declares: bool) -> Iterator[str]:
    """Code that `declares` weights is taken to load those, unless it spells out another name."""
    for each in authors_files(file):
        for call in ast.walk(syntax(each)):
            if isinstance(call, ast.Call) and _is_load(call, declares):
                yield f"{ast.unparse(call)[:120]} in {each.name}, line {call.lineno}"


def _is_load(call: ast.Call, declares: bool) -> bool:
    options = {item.arg: ast.unparse(item.value) for item in call.keywords}
    if options.get("pretrained", "False") not in ("False", "None"):
        return True
    if any(
        _TORCHVISION_WEIGHTS.search(options.get(k, "")) for k in ("weights", "weights_backbone")
    ):
        return True
    if not _LOADERS.fullmatch(ast.unparse(call.func)) or "'none'" in map(ast.unparse, call.args):
        return False
    return not declares or any(isinstance(first, ast.Constant) for first in call.args[:1])
