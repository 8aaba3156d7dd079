"""What stored steps and stored features save `+dcip`, on a track's dev set."""

import argparse
import json
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from missdet.adapters import imagesets
from missdet.bench.matrix import run_matrix
from missdet.bench.plan import Request
from missdet.bench.runs.output import Output

CASES = {
    "one `+dcip`": ("+dcip", []),
    "`+two-stage` and four λ": ("+two-stage,+dcip", ["dcip.lambda=0.01,0.1,1,10"]),
    "one `+dcip`, features recomputed": ("+dcip", ["dcip.store_gb=0"]),
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--track", default="plates")
    parser.add_argument("--data", type=Path, default=os.environ.get("MISSDET_DATA"))
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where the base trains")
    options = parser.parse_args(argv)
    request = Request(matrix="miss20", on="dev", **vars(options))
    run_matrix(replace(request, methods="unbiased-teacher"))
    print("| Run | Seconds | Of those, training | AP50 |\n| --- | --- | --- | --- |")
    for label, (methods, changes) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            # Each case starts from the base alone.
            others = shutil.ignore_patterns("steps", "dcip-*", "two-stage-*")
            out = shutil.copytree(options.out, Path(folder) / "out", ignore=others)
            imagesets.forget_decoded()
            start = time.perf_counter()
            results = run_matrix(replace(request, methods=methods, changes=changes, out=out))
            seconds = time.perf_counter() - start
            files = (Output(out).description(stage) for stage in results["stage"])
            training = sum(json.loads(file.read_bytes())["seconds"] for file in files)
        scores = ", ".join(f"{score:.1f}" for score in results["AP50"])
        print(f"| {label} | {seconds:.1f} | {training:.1f} | {scores} |", flush=True)
