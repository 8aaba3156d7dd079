"""`missdet export`: a finished stage as one file, kept only if it agrees with the model."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from missdet.adapters.atomic_files import replacing
from missdet.bench.finished import Finished
from missdet.splits import InputError
from missdet.splits.images import load_image

if TYPE_CHECKING:
    from torch import Tensor

    from missdet.detectors.export.checking import Agreement
    from missdet.detectors.export.formats import Format


def export_detector(
    stage: Finished,
    to: "Format",
    file: Path,
    images: Iterable[Path] = (),
    replace: bool = False,
    calibration: Sequence[Path] = (),
) -> "Agreement":
    """`images` are checked on, besides drawn ones.

    With `calibration` images, an ONNX file is quantised to int8, and checked on `images` again.
    """
    if calibration and to != "onnx":
        raise InputError("--int8 is for ONNX files. Give --to onnx.")
    if file.is_dir():
        raise InputError(f"--out: {file} is a folder. Name a file, such as {file / f'model.{to}'}.")
    if file.exists() and not replace:
        raise InputError(f"--out: {file} exists. Name another file, or add --replace.")
    if to == "onnx" and not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("ONNX needs an extra. In missdet's checkout, run: pip install '.[onnx]'")

    from missdet.detectors.export import checking, formats
    from missdet.detectors.trained import rgb_bytes

    def loaded(paths: Iterable[Path]) -> Iterator["Tensor"]:
        return (rgb_bytes(load_image(path)) for path in paths)

    trained, pixels = stage.trained(), list(loaded(images))
    try:
        with replacing(file) as partial, _quiet():
            partial.touch()  # a folder that cannot be written is named before the long part
            try:
                formats.write(trained, to, partial)
                run, classes = formats.read(to, partial)
                found = checking.agreement(trained, run, pixels)
                remedy = "Try the other format, or upgrade onnxscript."
                if calibration and found.holds:
                    from missdet.detectors.export.int8 import quantise

                    quantise(partial, loaded(calibration))
                    run, classes = formats.read(to, partial)
                    checked = pixels or loaded(calibration)
                    found = checking.int8_agreement(trained, run, checked)
                    remedy = "Calibrate on images like those checked, or leave out --int8."
            except (OSError, InputError):
                raise
            except Exception as error:  # a family's code, torch and onnxruntime raise many kinds
                reason = " ".join(str(error).split())[:400]
                raise InputError(f"{stage.record.family} cannot be exported: {reason}") from None
            if not found.holds or tuple(classes) != trained.classes:
                raise InputError(
                    f"The file was not kept: it agrees with the model on only {found.with_twin} of "
                    f"{found.detections} detections. {remedy}"
                )
    except OSError as error:
        raise InputError(f"--out: cannot write {file} ({error.strerror}). Name another.") from None
    return found


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters log and warn of their own insides, about which a user can do nothing."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
