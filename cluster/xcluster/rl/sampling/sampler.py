"""The actor that collects rollouts from single-agent environments."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.sampling.collector import Collector, Cut, Steps
from xcluster.rl.sampling.copies import Failure
from xcluster.rl.sampling.pacing import Pacer
from xcluster.rl.sampling.rollouts import Ending, EnvCall, Plan
from xcluster.rl.sampling.simulators import Outcome, Simulators

_ALL = slice(None)


class _Tape:
    """The arrays of the rollout that is being collected, as (time, environment, ...)."""

    def __init__(self, plan: Plan, generator: np.random.Generator) -> None:
        blueprint, distribution = plan.blueprint, plan.blueprint.distribution
        sequences, self.sequence_length = blueprint.config.rollout_shape
        self.shape = shape = (sequences * self.sequence_length, blueprint.config.envs_each)
        self.observations = blueprint.encoder.allocate(*shape)
        self.masks: Array | None = None
        self.outputs = np.empty((*shape, distribution.output_width), np.float32)
        self.actions: Array = np.empty((*shape, distribution.size), distribution.dtype)
        self.values, self.rewards, self.final_values = np.zeros((3, *shape), np.float32)
        self.ends = np.zeros(shape, bool)
        self.memories = np.empty((sequences, shape[1], blueprint.memory_width), np.float32)
        self.noise = distribution.noise(generator, *shape)
        self.episodes: list[Ending] = []
        self.cuts: list[Cut] = []


class Sampler(Collector[Simulators]):
    """Steps all its environments together, so that each is one column of the rollout."""

    _copies_class = Simulators

    def __init__(self, plan: Plan, index: int, entropy: tuple[int, ...]) -> None:
        super().__init__(plan, index, entropy)
        self._memory = np.zeros((self._config.envs_each, plan.blueprint.memory_width), np.float32)
        self._running_returns = np.zeros(self._config.envs_each)
        self._pacer = Pacer(self._config.envs_each) if plan.is_paced else None

    def _call(self, call: EnvCall) -> list[Any]:
        """A call may change an environment, which a lane would not notice."""
        begun = self._copies.leave_lanes()
        self._memory[begun], self._running_returns[begun] = 0, 0
        return super()._call(call)

    def _collect(self) -> Steps:
        if self._pacer is None:
            return self._record()
        resting, memory, returns = ~np.array(self._pacer.active), self._memory.copy(), self._running_returns.copy()
        steps = self._record()
        self._memory[resting], self._running_returns[resting] = memory[resting], returns[resting]
        self._pacer.end_rollout()
        return _of_environments(steps, np.flatnonzero(~resting).tolist()) if resting.any() else steps

    def _record(self) -> Steps:
        tape = _Tape(self._plan, self._random)
        with self._watchdog:
            for moment in range(tape.shape[0]):
                self._step_all(tape, moment)
        return self._steps(tape)

    def _step_all(self, tape: _Tape, moment: int) -> None:
        simulators, pacer = self._copies, self._pacer
        simulators.steps += 1
        actions, single = self._choose(tape, moment, _ALL), sorted(simulators.single)
        for slot, ended in simulators.step_lanes(actions, tape.rewards[moment]):
            self._end(tape, moment, slot, ended)
        for slot in single:
            action = actions[slot]
            if pacer:
                if not pacer.active[slot]:
                    continue
                pacer.spent[slot] -= time.perf_counter()
            while True:
                try:
                    tape.rewards[moment, slot], outcome = simulators.step(slot, action)
                    break
                except Failure as error:
                    simulators.replace(slot, error)
                    self._cut_off(tape, moment, slot)
                    (action,) = self._choose(tape, moment, slice(slot, slot + 1))
            if pacer:
                pacer.spent[slot] += time.perf_counter()
            if outcome:
                self._end(tape, moment, slot, outcome)
        self._blueprint.encoder.check_finite(simulators.current)

    def _choose(self, tape: _Tape, moment: int, slots: slice) -> Array:
        """The actions for what these environments show now, with all that led to them put on the tape."""
        blueprint, current, memory = self._blueprint, self._copies.current, self._memory[slots]
        shown = current if slots is _ALL else {key: rows[slots] for key, rows in current.items()}
        if moment % tape.sequence_length == 0:
            tape.memories[moment // tape.sequence_length, slots] = memory
        for key, rows in shown.items():
            tape.observations[key][moment, slots] = rows
        outputs = tape.outputs[moment, slots]
        outputs[:], tape.values[moment, slots], memory[:] = self._infer(shown, memory)
        if (allowed := self._masks_of(current, self._copies.info_masks)) is not None:
            if tape.masks is None:
                tape.masks = np.ones((*tape.shape, blueprint.masks.width), bool)
            tape.masks[moment, slots] = allowed = blueprint.masks.usable(allowed[slots])
        tape.actions[moment, slots] = chosen = self._draw(outputs, allowed, tape.noise[moment, slots])
        return blueprint.decoder.each(chosen, self._is_scaled)  # type: ignore[no-any-return]

    def _masks_of(self, shown: Arrays, in_info: Array | None) -> Array | None:
        reader = self._blueprint.masks
        return reader.of_observations(shown[VECTOR]) if reader.is_in_observations else in_info

    def _keep_cut(self, tape: _Tape, moment: int, slot: int, shown: Arrays, allowed: Array | None) -> None:
        """`shown` and `allowed` have a row for each environment."""
        if self._plan.keeps_cuts:
            observation = {key: rows[[slot]] for key, rows in shown.items()}
            tape.cuts.append(Cut(moment, slot, observation, None if allowed is None else allowed[slot].copy()))

    def _end(self, tape: _Tape, moment: int, slot: int, outcome: Outcome) -> None:
        if outcome.was_cut_off:
            final = {key: rows[[slot]] for key, rows in self._copies.final.items()}
            tape.final_values[moment, slot] = self._infer(final, self._memory[[slot]]).values[0]
            shown = self._copies.final
            self._keep_cut(tape, moment, slot, shown, self._masks_of(shown, self._copies.final_info_masks))
        if outcome.episode:
            tape.episodes.append(Ending(moment, outcome.episode))
        tape.ends[moment, slot] = True
        self._memory[slot] = 0

    def _cut_off(self, tape: _Tape, moment: int, slot: int) -> None:
        """A step that failed is not learned from. Its episode ends one step earlier, as if by a time limit."""
        if moment and not tape.ends[moment - 1, slot]:
            tape.ends[moment - 1, slot] = True
            tape.final_values[moment - 1, slot] = tape.values[moment, slot]
            shown = {key: rows[moment] for key, rows in tape.observations.items()}
            self._keep_cut(tape, moment - 1, slot, shown, None if tape.masks is None else tape.masks[moment])
        if not moment:
            self._running_returns[slot] = 0
        self._memory[slot] = 0
        tape.noise[moment, slot] = self._blueprint.distribution.noise(self._random)

    def _steps(self, tape: _Tape) -> Steps:
        current, rewards, ends = self._copies.current, self._clipped(tape.rewards), tape.ends
        following = np.concatenate([tape.values[1:], self._infer(current, self._memory).values[None]])
        log_probs = self._log_probs(*(part.reshape(ends.size, -1) for part in (tape.outputs, tape.actions)))
        if self._plan.keeps_cuts:
            allowed = self._masks_of(current, self._copies.info_masks)
            for slot in np.flatnonzero(~ends[-1]).tolist():
                self._keep_cut(tape, len(ends) - 1, slot, current, allowed)
        return Steps(
            observations=tape.observations,
            masks=tape.masks,
            actions=tape.actions,
            log_probs=log_probs.reshape(tape.shape),
            values=tape.values,
            rewards=rewards,
            next_values=np.where(ends, tape.final_values, following),
            ends=ends,
            memories=tape.memories,
            episodes=tape.episodes,
            discounted_returns=self._discounted(rewards, ends) if self._config.reward_filter else None,
            cuts=tape.cuts,
        )

    def _discounted(self, rewards: Array, ends: Array) -> Array:
        returns = np.empty(rewards.shape)
        for moment, going_on in enumerate(~ends):
            returns[moment] = self._running_returns * self._config.gamma + rewards[moment]
            self._running_returns = returns[moment] * going_on
        return returns


def _of_environments(steps: Steps, slots: list[int]) -> Steps:
    arrays: dict[str, Any] = {
        name: part[:, slots] for name, part in steps._asdict().items() if isinstance(part, np.ndarray)
    }
    return steps._replace(
        observations={key: part[:, slots] for key, part in steps.observations.items()},
        cuts=[cut._replace(slot=slots.index(cut.slot)) for cut in steps.cuts if cut.slot in slots],
        **arrays,
    )
