"""What a driver does differently when it runs as a submitted job."""

from __future__ import annotations

import os

from xcluster.host import stacks
from xcluster.rpc.findings import valid_text


def enter_submitted_job() -> str:
    """The id of the job that this process runs in, or "". Its actors may use that job's slots."""
    if job := os.environ.get("XCLUSTER_JOB", ""):
        stacks.answer_requests()
    return valid_text(job)
