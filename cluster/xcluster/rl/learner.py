"""One run: starting its parts, and the iteration that collects, updates, logs and saves."""

from __future__ import annotations

import dataclasses
import math
import shlex
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

import xcluster
from xcluster import EnvironmentMismatchWarning, InputError, XClusterError
from xcluster.rl.algorithms.measures import numbers
from xcluster.rl.arrays import Array
from xcluster.rl.choices import describe_choices
from xcluster.rl.config import user_code
from xcluster.rl.connection import Connection
from xcluster.rl.models.blueprint import SMALL
from xcluster.rl.notes import log, note
from xcluster.rl.resolving import Setup
from xcluster.rl.results import Summary, algorithm_title
from xcluster.rl.runs import checkpoints, process, replay_file
from xcluster.rl.runs.checkpoints import Checkpoint, CheckpointWriter
from xcluster.rl.runs.evaluations import Evaluations
from xcluster.rl.runs.folder import Metrics, RunFolder, painter
from xcluster.rl.runs.progress import WINDOW, Progress
from xcluster.rl.runs.publishing import publishing
from xcluster.rl.sampling.actors import Actors, Stopped
from xcluster.rl.sampling.info import InfoMetrics
from xcluster.rl.sampling.pool import AsynchronousPool, SamplerPool
from xcluster.rl.sampling.rollouts import EnvCall, Plan, Rollout

SUMMARY_SECONDS = 30.0  # the least time between two drawings of the picture
GRACE_SECONDS = 2.0  # after `max_seconds`, for the rollouts that are under way


class Learner:
    """Owns a run's progress, algorithm, actors and folder. For one thread.

    It is used within `working`. Once `interrupted` gives true, or the run's time is up, waits raise `Stopped`.
    """

    def __init__(self, setup: Setup, connection: Connection, interrupted: Callable[[], bool]) -> None:
        self._setup, self._config, self._interrupted = setup, setup.config, interrupted
        self._progress = setup.checkpoint.progress if setup.checkpoint else Progress.at_start(setup.blueprint)
        self._earlier_restarts, self._deadline = self._progress.env_restarts, math.inf
        self._info = InfoMetrics(self._config.log_info, WINDOW)
        self._remarks: set[str] = set()
        self._has_iterated = False
        self._threads: int | None = None
        self._draws = process.TorchDraws(self._config.seed)
        with ExitStack() as stack, ExitStack() as starting:
            self._start(connection, stack, starting)
            self._stack = stack.pop_all()
        self._weights = self.algorithm.network.flat_weights()
        self._fit_to_save = True  # false during an update, and after one that failed
        self._ended_by_callback = False
        self._summarized_at = time.monotonic()

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        """What the run needs of this process: the user's modules, its thread counts, and torch's generator."""
        uses_torch = self._setup.algorithm_class.uses_torch
        with ExitStack() as stack:
            stack.enter_context(user_code.searching(self._setup.import_folders))
            stack.enter_context(process.numeric_libraries(self._threads, uses_torch))
            if uses_torch:
                stack.enter_context(self._draws.in_use())
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """The run's clock goes only within this."""
        self._began_at, limit = time.monotonic() - self._progress.seconds, self._config.max_seconds
        has_time_left = limit is not None and self._progress.seconds < limit
        self._deadline = self._began_at + (limit or 0) + GRACE_SECONDS if has_time_left else math.inf
        with self.surroundings():
            yield

    def _start(self, connection: Connection, stack: ExitStack, starting: ExitStack) -> None:
        setup, config, progress = self._setup, self._config, self._progress
        after_the_cluster = stack.enter_context(ExitStack())
        stack.enter_context(process.reusing_memory())
        with ThreadPoolExecutor(1, "xcluster-import") as importer:
            if setup.algorithm_class.uses_torch:
                # It loads while this thread waits for the cluster. If that fails, the next import says why.
                importer.submit(import_module, "torch")
            stack.callback(connection.close)
            connection.open(config)
            environment = xcluster.environment_snapshot()
            if setup.checkpoint:
                _report_changes(setup.checkpoint)
        # Only now: the user's folders hold the job's code, and are no part of the environment.
        starting.enter_context(self.surroundings())
        kind = setup.algorithm_class
        wishes = bool(setup.on_episode), kind.needs_cuts, kind.replays
        plan = Plan(setup.recipe, setup.blueprint, *wishes, setup.description.is_game, kind.is_asynchronous)
        actors = Actors(connection.driver, lambda: self._interrupted() or time.monotonic() > self._deadline)
        pool_class = AsynchronousPool if kind.is_asynchronous else SamplerPool
        self._pool = pool = pool_class(plan, (config.seed, progress.steps), actors, progress.wrapper_statistics)
        stack.callback(pool.close)
        pool.launch()

        # The samplers start meanwhile, which hides the time that TensorBoard takes to load.
        from xcluster.rl.runs.metrics import MetricsLog

        self.algorithm = algorithm = kind(config, setup.blueprint, progress.steps)
        self._threads = config.threads or (1 if algorithm.network.flat_weights().size <= SMALL else None)
        if setup.checkpoint:
            self._restore(setup.checkpoint)
        pool.wait_until_ready()

        title = f"{algorithm_title(config.algo_name)} on {setup.description.name}"
        self._folder = folder = RunFolder(setup.out, config, setup.checkpoint, stack)
        with folder.writing():
            self._metrics_log = MetricsLog(folder.path, progress, stack)
            self._draw = after_the_cluster.enter_context(painter(folder.path, title))
        stack.enter_context(publishing(folder.path, title, connection.driver()))
        self._checkpoints = CheckpointWriter(folder.path, config, progress, environment, setup.import_folders)
        evaluations = Evaluations(plan, actors, folder, self._checkpoints, progress.steps)
        self._evaluations = stack.enter_context(closing(evaluations))
        if progress.is_finished(config):
            log.info("this run has met its limit at step %s; raise --steps to go on", f"{progress.steps:,}")
        else:
            until = f"to {config.total_steps:,}" if config.total_steps else "onwards"
            device = algorithm.device.name if algorithm.device else "cpu"
            log.info(
                f"{title}, steps {progress.steps:,} {until}: {config.samplers} x {config.envs_each} "
                f"environments, learner on {device}, writing to {setup.out}"
            )
            note(describe_choices(setup, algorithm.network))

    def _restore(self, checkpoint: Checkpoint) -> None:
        algorithm = self.algorithm
        checkpoint.load_weights(algorithm.network)
        algorithm.restore(checkpoint.algorithm_state)
        if algorithm.replay is not None:
            if saved := replay_file.read(checkpoint.path, checkpoint.replay_sha256):
                algorithm.replay.restore(saved)
            else:
                log.warning(
                    "%s has no whole replay buffer, so learning waits until a new one has learning_starts steps; "
                    "only a run's latest two checkpoints keep theirs",
                    checkpoint.path,
                )
        if names := ", ".join(checkpoint.progress.env_calls):
            note(f"the environments are new, and have not had this run's earlier call_envs: {names}")

    def is_finished(self) -> bool:
        return self._ended_by_callback or self._progress.is_finished(self._config)

    def iterate(self, after_update: Callable[[], None]) -> Metrics:
        """Collect, update, log and save."""
        self.algorithm.step, self.algorithm.total_steps = self._progress.steps, self._progress.budget(self._config)
        rollouts = self._collect()

        self._fit_to_save = False
        episodes = self._progress.add(rollouts)
        measured = self._update(rollouts)
        self._fit_to_save = True
        after_update()

        self._progress.seconds = time.monotonic() - self._began_at
        metrics = {**self.counters(), "samplers": len(rollouts)}
        if taken := measured.keys() & {*metrics, "format"}:
            raise InputError(f"the run has a metric {min(taken)!r} of its own; give the algorithm's another name")
        metrics |= measured
        if self._config.log_info:
            metrics |= self._info.add(rollout.info for rollout in rollouts if rollout.info)
        metrics |= self._evaluate(is_last=self._progress.is_finished(self._config))
        with self._folder.writing():
            self._metrics_log.add(metrics)

        if self._checkpoints.is_due(self._progress):
            self.save()
            if time.monotonic() - self._summarized_at >= SUMMARY_SECONDS:
                self._summarize()

        for episode in episodes:
            for on_episode in self._setup.on_episode:
                on_episode(episode)
        answers = [on_iteration(dict(metrics)) for on_iteration in self._setup.on_iteration]
        self._ended_by_callback = any(answer is False or answer is np.False_ for answer in answers)
        return metrics

    def counters(self) -> Metrics:
        return self._progress.metrics(self._config)

    def acting(self) -> tuple[Array, Progress]:
        """The flat weights, and what holds the filters."""
        return self._weights, self._progress

    def snapshot(self) -> Checkpoint:
        """With the live settings, since those may hold a model that has no name."""
        contents = self._checkpoints.contents(self._progress, self.algorithm)
        return dataclasses.replace(checkpoints.opened(self._folder.path, contents), config=self._config)

    def call_envs(self, call: EnvCall) -> list[Any]:
        results = self._pool.call_envs(call)
        if (call.args or call.kwargs) and call.name not in self._progress.env_calls:
            self._progress.env_calls.append(call.name)
        return results

    def _collect(self) -> list[Rollout]:
        try:
            rollouts = self._pool.collect(
                self._weights, self._progress.observation_moments, self.algorithm.random_share()
            )
        except Stopped:
            self._progress.seconds = time.monotonic() - self._began_at
            if not self._interrupted() and (busy := ", ".join(map(str, self._pool.busy()))):
                log.warning("max_seconds has passed, and the run ends without waiting longer for sampler %s", busy)
            raise
        finally:
            self._progress.env_restarts = self._earlier_restarts + self._pool.restarts
        remarks = [remark for rollout in rollouts for remark in rollout.remarks]
        if self._setup.blueprint.masks.may_be_in_info and any(rollout.masks is not None for rollout in rollouts):
            remarks.append("the action_mask in each step's info is applied; give it to `Policy.act` too")
        for remark in remarks:
            self._remark(remark)
        self._has_iterated = True
        return rollouts

    def _remark(self, text: str) -> None:
        if text not in self._remarks:
            self._remarks.add(text)
            note(text)

    def _evaluate(self, is_last: bool) -> Metrics:
        """Training never waits for an evaluation, except to end."""
        self._evaluations.ask_if_due(self._progress, self.algorithm, is_last)
        with suppress(Stopped):
            return self._evaluations.take(wait=is_last)
        return {}

    def _finish(self) -> None:
        self._evaluate(is_last=time.monotonic() < self._deadline)
        if unfinished := self._evaluations.unfinished():
            log.warning("the run ends without the evaluation of step %s", ", ".join(f"{n:,}" for n in unfinished))
        if self._config.log_info and self._has_iterated and (complaint := self._info.complaint()):
            log.warning("%s", complaint)

    def _update(self, rollouts: list[Rollout]) -> Metrics:
        algorithm, progress = self.algorithm, self._progress
        algorithm.observation_moments, algorithm.return_moments = progress.observation_moments, progress.return_moments
        with np.errstate(all="ignore"):  # divergence is reported below, once
            measured = numbers(algorithm.update(rollouts))
        algorithm._refuse_late_parts()
        self._weights = algorithm.network.flat_weights()
        if not (np.isfinite(self._weights).all() and math.isfinite(measured.get("grad_norm", 0))):
            raise XClusterError(
                f"training diverged at step {self._progress.steps:,}: the gradient or the weights are no longer "
                "finite\n  try a lower lr, or observation_filter and reward_filter"
            )
        return {name: value if math.isfinite(value) else None for name, value in measured.items()}

    def save(self) -> None:
        """The latest metrics, and a checkpoint if the weights are whole and finite."""
        with self._folder.writing():
            self._metrics_log.flush()
            if self._fit_to_save:
                self._checkpoints.save(self._progress, self.algorithm)
        if names := ", ".join(self.algorithm._unsaved()):
            self._remark(f"checkpoints do not hold the algorithm's {names}; `state` and `restore` could add that")

    def summary(self) -> Summary:
        return self._progress.summary(self._config, self._setup.out, self._evaluations.best_return)

    def _summarize(self) -> None:
        self._folder.write_summary(self.summary())
        self._draw()
        self._summarized_at = time.monotonic()

    def close(self, has_failed: bool) -> None:
        """Save the run, stop its actors and close its connection."""
        completed = False
        with self._stack:
            try:
                self.save()
                if not has_failed:
                    if not self._interrupted():
                        self._finish()
                    self._summarize()
                    completed = not self._interrupted()
            finally:
                if not completed and (step := self._checkpoints.last_step()) is not None:
                    command = f"xcluster train --resume {shlex.quote(str(self._setup.out))}"
                    log.info("the last checkpoint is of step %s; to continue: %s", f"{step:,}", command)


def _report_changes(checkpoint: Checkpoint) -> None:
    changes = xcluster.environment_changes(checkpoint.environment)
    headline = "the environment has changed since this checkpoint"
    if any(change.severity != "note" for change in changes):
        warnings.warn(EnvironmentMismatchWarning(headline, changes), stacklevel=6)  # the caller of `train`
    elif changes:
        log.info("%s, with an unknown effect on results: %s", headline, ", ".join(change.subject for change in changes))
