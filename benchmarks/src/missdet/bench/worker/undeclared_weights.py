"""Finding where a user's code loads pretrained weights that it has not declared.

missdet's own loader says what it has read. For other libraries, the source is searched for the
usual calls, which catches a mistake and not a disguise.
"""

import ast
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from missdet.bench.code_hash import authors_files, syntax
from missdet.bench.families.loading import filled
from missdet.bench.runs.stage import Stage

log = logging.getLogger(__name__)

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


def undeclared_loads(stage: Stage, loads: Iterable[str]) -> list[str]:
    """Of what `noting_loads` heard, all that is neither the detector's nor a declared model."""
    spec = stage.detector
    own = {spec.settings.get("backbone") if spec.weights == "hub" else spec.weights}
    own |= {str(model.path) for model in stage.models}
    others = [
        name for name in dict.fromkeys(loads) if own.isdisjoint([name, str(Path(name).parent)])
    ]
    return [Path(name).name if Path(name).is_file() else name for name in others]


def warn_of(undeclared: Iterable[str]) -> None:
    for what in undeclared:
        log.warning(
            "%s: these weights are neither fetched beforehand nor hashed, and an entry will list "
            "them as undeclared. Declare them: a method's in @method(models=[...]), and a "
            "detector's in its `weights` setting.",
            what,
        )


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
