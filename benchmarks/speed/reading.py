"""Reading the 16,551 VOC trainval files, against globox."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FILES = 16_551
SCALE = 10

# In a process of its own, whose peak memory is then that of one read.
_MEASURE = """
import resource, sys, time
from missdet.splits import read
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before, start = peak(), time.perf_counter()
images = len(read(sys.argv[1]))
unit = 1 if sys.platform == "darwin" else 1024
print(images, time.perf_counter() - start, (peak() - before) * unit / 2**20)
"""


def _copy_voc(data: Path, folder: Path) -> None:
    for year in (2007, 2012):
        root = data / f"VOCdevkit/VOC{year}"
        for stem in (root / "ImageSets/Main/trainval.txt").read_text().split():
            shutil.copy(root / f"Annotations/{stem}.xml", folder)


def _generate(folder: Path) -> None:
    """Files with VOC's tags, and about as many boxes."""
    rng = random.Random(0)
    for number in range(FILES):
        objects = "".join(
            f"\t<object>\n\t\t<name>class{rng.randrange(20)}</name>\n\t\t<pose>Left</pose>\n"
            "\t\t<truncated>0</truncated>\n\t\t<difficult>0</difficult>\n\t\t<bndbox>\n"
            f"\t\t\t<xmin>{rng.randint(1, 200)}</xmin>\n\t\t\t<ymin>{rng.randint(1, 150)}</ymin>\n"
            f"\t\t\t<xmax>{rng.randint(210, 500)}</xmax>\n"
            f"\t\t\t<ymax>{rng.randint(160, 375)}</ymax>\n\t\t</bndbox>\n\t</object>\n"
            for _ in range(rng.randint(1, 5))
        )
        (folder / f"{number:06}.xml").write_text(
            f"<annotation>\n\t<folder>VOC</folder>\n\t<filename>{number:06}.jpg</filename>\n"
            "\t<source>\n\t\t<database>generated</database>\n\t</source>\n"
            "\t<size>\n\t\t<width>500</width>\n\t\t<height>375</height>\n\t\t<depth>3</depth>\n"
            f"\t</size>\n\t<segmented>0</segmented>\n{objects}</annotation>\n"
        )


def _growth(folder: Path, larger: Path) -> None:
    larger.mkdir()
    for file in folder.iterdir():
        for copy in range(SCALE):
            os.link(file, larger / f"{copy}-{file.name}")
    costs = []
    for place in (folder, larger):
        answer = subprocess.check_output([sys.executable, "-c", _MEASURE, str(place)])
        images, seconds, memory = map(float, answer.split())
        costs.append((seconds, memory))
        print(f"{images:9,.0f} files {seconds:7.2f} s {memory:7.0f} MiB")
    time, space = (large / small for small, large in zip(*costs, strict=True))
    print(f"{SCALE} times the files take {time:.1f} times the time, {space:.1f} times the memory")


def _race(folder: Path) -> None:
    # Imported late: a child process starts from its parent's peak memory, which these would raise.
    from globox import AnnotationSet
    from timing import in_turn

    from missdet.splits import read

    ours, theirs = read(folder), AnnotationSet.from_pascal_voc(folder)
    if (len(ours), ours.boxes.height) != (len(theirs), theirs.nb_boxes()):
        sys.exit("The two readers disagree on the numbers of images and boxes.")
    print(f"{len(ours):,} files, {ours.boxes.height:,} boxes")
    del ours, theirs
    seconds = in_turn(
        {"missdet": lambda: read(folder), "globox": lambda: AnnotationSet.from_pascal_voc(folder)},
        rounds=5,
    )
    for name, taken in seconds.items():
        print(f"{name:8}{taken:7.2f} s")
    print(f"missdet is {seconds['globox'] / seconds['missdet']:.1f} times as fast")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="speed reading", description=__doc__)
    parser.add_argument("--scale", action="store_true", help="also read ten times as many")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "voc")
        folder.mkdir()
        if data := os.environ.get("MISSDET_DATA"):
            print("VOC2007 and VOC2012 trainval")
            _copy_voc(Path(data), folder)
        else:
            print("Generated files, since MISSDET_DATA is unset")
            _generate(folder)
        if options.scale:
            _growth(folder, Path(scratch, "larger"))
        _race(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
