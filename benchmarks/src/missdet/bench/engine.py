"""Running jobs one after another in this process."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from missdet.adapters.errors import AccessError, DivergedError
from missdet.bench.jobs import Job
from missdet.bench.progress import Bars
from missdet.bench.worker import execute


class Failure(NamedTuple):
    status: str  # "diverged" or "failed"
    cause: str


def run_jobs(jobs: Sequence[Job]) -> Iterator[tuple[Job, Failure | None]]:
    """Yield each job as it ends. One that starts from a failed stage is not run."""
    failed = set()
    with Bars(len(jobs)) as bars:
        for job in jobs:
            if job.stage.parent in failed:
                failed.add(job.stage.name)
                continue
            failure = None
            try:
                with bars.job(job.label) as report:
                    execute(job, None, report)
            except (DivergedError, AccessError) as error:
                failed.add(job.stage.name)
                status = "diverged" if isinstance(error, DivergedError) else "failed"
                failure = Failure(status, f"{job.label}: {error}")
            yield job, failure
