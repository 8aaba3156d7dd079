"""What a SLURM job does on its compute node."""

import os
import signal
import subprocess
import sys
import time

from filelock import Timeout

from missdet.bench.engines.cluster import Cluster
from missdet.bench.runs.jobs import Job
from missdet.bench.runs.recorder import Recorder
from missdet.bench.runs.results import write_results
from missdet.bench.runs.status import Failure
from missdet.bench.worker.stopping import Stop, Stopped


def work(job: Job, cluster: Cluster, recorder: Recorder | None) -> None:
    """Do the job and score its cells. Any status but 0 keeps the jobs after it from starting."""
    os.environ.setdefault("OMP_NUM_THREADS", str(cluster.cpus))
    os.environ.setdefault("HF_HUB_OFFLINE", "1")  # the weights were fetched before submission
    out_of_time = signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]
    try:
        with (stop := Stop()).on(out_of_time, signal.SIGTERM):
            failure = _attempt(job, "cuda:0" if cluster.on_gpu else "cpu", stop)
            if recorder:
                recorder.settle(job.stage.name, failure)
                write_results(job.out)
    except Stopped:
        # SIGTERM comes from scancel, or from a pre-emption, after which SLURM itself requeues.
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if stop.asked == out_of_time.name and restarts < cluster.requeues:
            subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
        sys.exit(f"Saved after {stop.asked}.")
    if failure:
        sys.exit(failure.cause)


def _attempt(job: Job, device: str, stop: Stop) -> Failure | None:
    from missdet.bench.worker import execute

    while True:
        stop.check()
        try:
            return execute.attempt(job, device, stop)
        except Timeout:  # another command is at this stage
            time.sleep(1)
