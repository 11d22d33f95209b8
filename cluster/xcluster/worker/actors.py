"""All the actors of a worker: starting them, stopping them, and routing callers to them."""

from __future__ import annotations

import asyncio
import logging
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable

from xcluster.actor.context import ActorContext
from xcluster.errors import UnreachableError, XClusterError
from xcluster.host.service import spawn
from xcluster.rpc.findings import valid_text
from xcluster.rpc.target import Target
from xcluster.rpc.v1 import control_pb2 as pb
from xcluster.wire import frames, handshake, sockets
from xcluster.wire.connection import Connection
from xcluster.worker.actor_process import ActorProcess
from xcluster.worker.environment import OwnEnvironment
from xcluster.worker.forkservers import ForkFailed, ForkServers
from xcluster.worker.job_command import for_command
from xcluster.worker.job_folders import JobFolders
from xcluster.worker.log_files import LogFiles

TEST_SECONDS = 120.0

log = logging.getLogger("xcluster")


class Actors:
    def __init__(
        self,
        servers: ForkServers,
        folders: JobFolders,
        environment: OwnEnvironment,
        context: ActorContext,
        report: Callable[[pb.WorkerMessage], None],
        embedded: bool,
        target: Target,
    ) -> None:
        self.context = context  # what all actors have in common
        self.running: dict[tuple[str, int], ActorProcess] = {}
        self.recent_exits: deque[pb.ActorExit] = deque(maxlen=1000)
        self.log_files = LogFiles()
        self._target = target
        self._servers = servers
        self._folders = folders
        self._environment = environment
        self._report = report
        self._embedded = embedded
        self._test_actor: ActorProcess | None = None

    def start(self, order: pb.StartActor) -> None:
        key = (order.attempt.actor, order.attempt.number)
        if key not in self.running:
            process = self.running[key] = ActorProcess(order, self._report, self.log_files)
            spawn(self._host(key, process))

    def stop(self, attempt: pb.Attempt, grace: float) -> None:
        if process := self.running.get((attempt.actor, attempt.number)):
            process.stop(grace)

    async def stop_and_wait(self, attempts: list[pb.Attempt], grace: float) -> None:
        processes = [self.running[key] for a in attempts if (key := (a.actor, a.number)) in self.running]
        for process in processes:
            process.stop(grace)
        for process in processes:
            await process.ended.wait()

    def pid_of(self, actor: str) -> int:
        return next((process.pid for (name, _), process in self.running.items() if name == actor), 0)

    def route(self, sock: socket.socket, route: handshake.Route, local: bool) -> None:
        process = self.running.get((route.target, route.attempt)) if route.target else self._test_actor
        if process:
            process.hand_over(sock, local)

    async def _host(self, key: tuple[str, int], process: ActorProcess) -> None:
        order, exit = process.order, pb.ActorExit(attempt=process.order.attempt)
        try:
            context = await self._context_for(order)
            await self._environment.refresh()
            if order.environment != self._environment.snapshot.digest:
                exit.place_again = True
            elif not process.stopping:
                exit.cause = valid_text(await process.run(self._servers, context))
        except UnreachableError:
            exit.place_again = True
        except (XClusterError, ForkFailed, OSError) as error:
            exit.cause = valid_text(f"it could not be started on {socket.gethostname()}: {error}")
        except Exception as error:
            log.exception("cannot start an actor")
            exit.cause = valid_text(f"its worker failed to start it: {error!r}")
        if process.is_job:
            if process.exit_status is not None:
                exit.status = process.exit_status
            await self._folders.end(order.job)
        elif process.pid and not any(p.order.job == order.job for p in self.running.values() if p is not process):
            await self._announce_files(order.job)
        del self.running[key]
        process.ended.set()
        if not exit.place_again:
            self.recent_exits.append(exit)
        self._report(pb.WorkerMessage(exit=exit))

    async def _announce_files(self, job: str) -> None:
        if notice := await self._folders.notice(job):
            self._report(pb.WorkerMessage(folder=pb.JobFolder(job=job, notice=valid_text(notice))))

    async def _context_for(self, order: pb.StartActor) -> ActorContext:
        launch = order.launch
        context = self.context._replace(
            actor=order.attempt.actor,
            job=order.job,
            class_name=order.class_name,
            code=launch.code,
            variables={**self.context.variables, "CUDA_VISIBLE_DEVICES": ",".join(order.gpus)},
        )
        if self._embedded and os.path.isdir(launch.driver_folder):
            return context._replace(folder=launch.driver_folder, path=list(launch.driver_path))
        root, manifest = await self._folders.prepare(order.job, launch.code)
        path = [os.path.normpath(root / entry) for entry in manifest.roots]
        context = context._replace(job_folder=str(root), folder=str(root / manifest.workdir), path=path)
        return for_command(context, launch, self._target) if launch.command else context

    async def run_test_actor(self) -> None:
        """Admitted means that an actor can really run here."""
        started = asyncio.Event()
        order = pb.StartActor(class_name="test")
        process = self._test_actor = ActorProcess(order, lambda _: started.set(), self.log_files)
        life = asyncio.ensure_future(process.run(self._servers, self.context._replace(class_name="test")))
        life.add_done_callback(lambda _: started.set())
        try:
            await started.wait()
            await asyncio.to_thread(self._call_test_actor)
        except (OSError, XClusterError) as error:
            process.stop(0)
            cause = (await asyncio.gather(life, return_exceptions=True))[0]
            raise XClusterError(f"a test actor could not run on this worker: {error}; {cause}") from None
        process.stop(0)

    def _call_test_actor(self) -> None:
        key = bytes.fromhex(self.context.key)
        with sockets.dial_locally(self.context.worker_socket) as sock:
            sock.settimeout(TEST_SECONDS)
            sock.sendall(handshake.preamble(key, handshake.Route(handshake.ACTOR)))
            handshake.greet(sock, key, handshake.Caller())
            connection = Connection(sock, local=True)
            for kind, request in ((frames.CONSTRUCT, (str, ("test",), {})), (frames.CALL, ("upper", (), {}))):
                connection.send(kind, 0, pickle.dumps(request))
                while not (answers := connection.receive()):
                    pass
            if answers[0][0] != frames.RESULT or pickle.loads(answers[0][2]) != "TEST":
                raise XClusterError("it gave a wrong answer")
