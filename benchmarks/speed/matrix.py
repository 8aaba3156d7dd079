"""Planning a large matrix, and memory over a long stage."""

import argparse
import mmap
import tempfile
import time
from pathlib import Path

from missdet.bench.matrix import plan_matrix, run_matrix
from missdet.bench.plan import Request
from missdet.bench.worker import execute


def planning(out: Path) -> None:
    """The demo's rows for 186 seeds, from reading the track to knowing what is cached."""
    start, cpu = time.perf_counter(), time.process_time()
    stages = len(plan_matrix(Request(seeds="0..185", out=out)).stages)
    took = f"{time.perf_counter() - start:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
    print(f"Planning {stages} stages, with torch already imported: {took}")


def memory(out: Path, steps: int) -> None:
    """Resident memory at each tenth of a teacher's stage, on Linux."""
    sizes, train = {}, execute.train

    def watched(stage, out, hardware, report, save_seconds):
        def noting(now):
            report(now)
            if now.step == "teach":
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                sizes[-(-10 * now.done // steps)] = f"{pages * mmap.PAGESIZE / 2**20:.0f}"

        return train(stage, out, hardware, noting, 5)

    execute.train = watched
    changes = ["source-only.schedule.steps=200", f"unbiased-teacher.schedule.steps={steps}"]
    run_matrix(Request(matrix="miss20", methods="unbiased-teacher", changes=changes, out=out))
    print(f"Resident MiB at each tenth of {steps} steps:", *sizes.values())


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser("speed matrix", description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="of the long stage; 0 skips it")
    steps = parser.parse_args(words).steps
    with tempfile.TemporaryDirectory() as folder:
        planning(Path(folder))
        if steps:
            memory(Path(folder), steps)
