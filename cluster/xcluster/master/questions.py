"""Passing an operator's question to the worker that can answer it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools

from xcluster.errors import InputError, XClusterError
from xcluster.master.hub import Hub, WorkerLink
from xcluster.rpc.v1 import control_pb2 as pb

ANSWER_SECONDS = 25.0
AT_ONCE = 32  # an answer holds about 1 MiB at most


class Questions:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._tickets = itertools.count(1)
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def ask(self, question: pb.Question) -> pb.Answer:
        async with self._turns:
            asked = [asyncio.ensure_future(self._ask(link, question)) for link in self._who_knows(question.subject)]
            try:
                for answered in asyncio.as_completed(asked, timeout=ANSWER_SECONDS):
                    if (answer := await answered).error:
                        raise InputError(answer.error)
                    if not answer.absent:
                        return answer
            except asyncio.TimeoutError:
                raise WorkerAway(f"the worker that holds {question.subject} does not answer") from None
            finally:
                for task in asked:
                    task.cancel()
        return pb.Answer(absent=True)

    def _who_knows(self, subject: str) -> list[WorkerLink]:
        """Files outlive a worker, so a later one on the same host may have them."""
        cluster, links = self._hub.cluster, self._hub.workers
        if subject in cluster.workers:
            worker, host = subject, ""
        elif job := cluster.jobs.get(subject):
            worker, host = job.worker, job.host
        elif (actor := cluster.actors.get(subject) or cluster.dead.get(subject)) and actor.class_name:
            worker, host = actor.worker, ""
            if worker and worker not in cluster.workers and links:
                return list(links.values())
        else:
            return list(links.values())
        if not worker:
            return []
        if worker in links:
            return [links[worker]]
        heirs = [links[w.id] for w in cluster.workers.values() if w.host == host and w.id in links]
        if not heirs or worker in cluster.workers:
            where = f"worker {worker}" + f" on {host}" * bool(host)
            raise WorkerAway(f"{where} is not connected; its logs and files are in its XCLUSTER_HOME")
        return heirs

    async def _ask(self, link: WorkerLink, question: pb.Question) -> pb.Answer:
        command = pb.WorkerCommand(question=question)
        ticket = command.question.ticket = next(self._tickets)
        answered = link.asked[ticket] = asyncio.get_running_loop().create_future()
        link.outbox.put(command)
        try:
            return await answered
        finally:
            del link.asked[ticket]


class WorkerAway(XClusterError):
    """The answer is on a machine that cannot be asked now."""


def deliver(link: WorkerLink, answer: pb.Answer) -> None:
    with contextlib.suppress(KeyError, asyncio.InvalidStateError):
        link.asked[answer.ticket].set_result(answer)


def abandon(link: WorkerLink, worker: str) -> None:
    for answered in link.asked.values():
        if not answered.done():
            answered.set_exception(WorkerAway(f"worker {worker} has lost its connection"))
