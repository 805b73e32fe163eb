"""Batch jobs that never bring up a worker, or are too short for a run. Dask would wait for them for ever."""

import asyncio
import logging
import shlex
import time
from typing import Any

logger = logging.getLogger("distridge")

# Sites ask that their queue is not polled often.
LOOK_SECONDS = 30.0
MAX_FAILED_ROUNDS = 3
LONG_TASK_SHARE = 0.5
# Lists the user's jobs that have just ended. Absence from the queue would prove nothing, as a site can filter it.
ENDED_JOBS = {"slurm": ["squeue", "--me", "--all", "--noheader", "--format=%i", "--states=BF,CA,CD,DL,F,NF,OOM,PR,TO"]}


def patient(job_class: Any) -> Any:
    """Jobs that keep the reason if they are refused. Dask would only log a traceback, and then could not close."""
    from distributed.core import Status

    class Job(job_class):
        refusal: str | None = None
        has_worked = False

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            if getattr(self, "use_stdin", False):
                # dask-jobqueue's own way to pipe the script into LSF's bsub sends the reason to /dev/null.
                self.use_stdin = False
                self.submit_command: str = shlex.join(["sh", "-c", f'{self.submit_command} < "$0"'])

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, ValueError) as error:
                self.refusal = str(error).rpartition("stderr:")[2].strip()
                self.status = Status.running

        async def close(self) -> None:
            await super().close()
            # Dask asserts this of every job that is still referred to, and dask-jobqueue leaves it out.
            self.status = Status.closed

    return Job


class Watch:
    """Has jobs without a worker submitted again. If none at all brings one up, it ends with the `problem`."""

    def __init__(self, kind: str, cluster: Any, walltime: float) -> None:
        self._cluster, self._listing, self._walltime = cluster, ENDED_JOBS.get(kind), walltime
        self._said: set[str] = set()
        self.problem: str | None = None

    async def run(self, client: Any) -> None:
        cluster, failed_rounds, next_look = self._cluster, 0, time.monotonic() + LOOK_SECONDS
        while cluster.status.name == "running":
            for worker in cluster.scheduler.workers.values():
                if job := cluster.workers.get(worker.name):
                    job.has_worked, failed_rounds = True, 0
                if max(worker.executing.values(), default=0) > LONG_TASK_SHARE * self._walltime:
                    self._say(
                        "A task has taken over half of its job's walltime. A run that its job cuts off starts again, "
                        "and one longer than the walltime never ends: raise walltime in [cluster]."
                    )
            if time.monotonic() > next_look:
                ended = await self._replace()
                failed_rounds += bool(ended)
                next_look = time.monotonic() + LOOK_SECONDS
                if ended and failed_rounds >= MAX_FAILED_ROUNDS and not cluster.scheduler.workers:
                    self.problem = (
                        f"{MAX_FAILED_ROUNDS} times over, the batch jobs ended without starting a worker; the last "
                        f"was job {ended[-1]}. The cause is in its output file. What was saved is kept."
                    )
                    await client.close()
                    return
            await asyncio.sleep(0.5)

    async def _replace(self) -> list[str]:
        """Forgets jobs that were refused or have ended unused, so that adaptive scaling asks again. Gives the ended."""
        jobs = self._cluster.workers
        awaited = {name: job for name, job in jobs.items() if not job.has_worked}
        gone = await self._ended_jobs() if any(job.job_id for job in awaited.values()) else []
        ended = []
        for name, job in awaited.items():
            is_on_its_way = job.job_id and job.job_id not in gone
            if is_on_its_way or jobs.get(name) is not job:
                continue
            await job.close()
            jobs.pop(name, None)
            if job.job_id:
                ended.append(job.job_id)
                logger.warning("Job %s ended without starting a worker. See its output file.", job.job_id)
            else:
                self._say(f"A job was refused, and will be submitted again now and then: {job.refusal}")
        return ended

    def _say(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            logger.warning(warning)

    async def _ended_jobs(self) -> list[str]:
        if self._listing is None:
            return []
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(*self._listing, stdout=pipe, stderr=pipe)
        except OSError:
            return []
        listed, _ = await process.communicate()
        return listed.decode().split()
