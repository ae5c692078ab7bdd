"""Looking at a bulk render on lanes from outside."""

import json
import sys

from longbrush_agent.fleet import bucket_layout
from tests.support.waiting import wait_until

FLAGS = ["--cloud", "slurm", "--ceiling", 0.3, "--cap", 5, "--lane-python", sys.executable]


class Watch:
    def __init__(self, desk, weed, job_id, agent=None):
        self.id, job = job_id, desk.studio.library.jobs.find(job_id)
        self.job, self.bucket = (
            job.job,
            bucket_layout.open_round_bucket(job.job, job.round, weed.secret),
        )
        self.folder = (agent or desk.agent).places.fleets / f"{job_id}-{job.round}"

    @property
    def report(self):
        record = bucket_layout.read_record(self.bucket)
        return record and record.report

    def chunks(self):
        return bucket_layout.sizes_by_number(self.bucket, bucket_layout.CHUNKS)

    def lanes(self):
        return [json.loads(it.read_text()) for it in self.folder.glob("home/jobs/*/job.json")]

    def until(self, condition, what):
        try:
            return wait_until(condition, what, 240, 0.2)
        except AssertionError:
            print((self.folder / "controller.log").read_text(), self.report)
            raise

    def until_over(self):
        self.until(lambda: not (self.folder / "keys.json").exists(), "the run to end")
