"""From a preset or a checkpoint, files and arguments to the set-up of a run. Nothing is written here."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from xcluster import InputError
from xcluster.rl.algorithms import catalog
from xcluster.rl.algorithms.catalog import make_config
from xcluster.rl.algorithms.fast_path import fastest
from xcluster.rl.config import rllib_meaning, user_code
from xcluster.rl.config.reading import Written
from xcluster.rl.config.schema import Config, merge
from xcluster.rl.config.user_code import Reference
from xcluster.rl.connection import Connection
from xcluster.rl.envs import games, spaces
from xcluster.rl.machine import require_memory
from xcluster.rl.models.blueprint import Blueprint
from xcluster.rl.notes import note
from xcluster.rl.runs import checkpoints, folder
from xcluster.rl.runs.checkpoints import Checkpoint
from xcluster.rl.surveying import Survey, survey


class Request(NamedTuple):
    written: Written
    checkpoint: Checkpoint | None
    import_folders: list[str]  # where to look for the user's modules


def read_request(sources: list[Any], resume: str | os.PathLike[str] | None) -> Request:
    """`sources` are mappings and YAML files, of which later ones win."""
    checkpoint = None if resume is None else checkpoints.read(checkpoints.locate(resume))
    files = [Path(file) for file in sources if isinstance(file, str | os.PathLike)]
    beside = [str(file.expanduser().absolute().parent) for file in files]
    folders = list(dict.fromkeys([os.getcwd(), *beside, *(checkpoint.import_folders if checkpoint else [])]))
    with user_code.searching(folders):
        written = catalog.read_settings(sources, checkpoint.config.algo if checkpoint else None)
    return Request(written, checkpoint, folders)


class Resolved(NamedTuple):
    config: Config
    preset: str | None
    survey: Survey


class Setup:
    """What is settled before samplers start. The environment is made once for it, so that a mistake shows early."""

    def __init__(
        self,
        request: Request,
        out: str | os.PathLike[str] | None,
        on_episode: Reference | None,
        on_iteration: Reference | None,
        connection: Connection,
    ) -> None:
        written, checkpoint, self.import_folders = request
        chosen = folder.choose(None if out is None else Path(out).expanduser(), checkpoint)
        config, self.preset, (self.recipe, described) = resolve(written, checkpoint, self.import_folders, connection)
        self.description = described
        spaces.check(described, described.name, checkpoint)
        if described.is_game:
            games.require_no_memory(config, described.name)
        with user_code.searching(self.import_folders):
            catalog.check_actions(config, described.action_space, described.name)
            algorithm = catalog.find(config.algo)
            self.blueprint = Blueprint(
                config, described.observation_space, described.action_space, algorithm.policy_kind
            )
            self.on_episode = _callbacks("on_episode", config.on_episode, on_episode)
            self.on_iteration = _callbacks("on_iteration", config.on_iteration, on_iteration)
        _require_memory(config, self.blueprint)
        self.config, self.checkpoint = config, checkpoint
        self.algorithm_class = fastest(algorithm, self.blueprint)
        self.out = chosen or folder.default_path(described.name, config.algo_name)
        for remark in (
            *rllib_meaning.departures(written, config, bool(self.blueprint.encoder.images)),
            *described.remarks,
        ):
            note(remark)
        if config.precision != "float32" and not (self.blueprint.custom or self.blueprint.encoder.images):
            note("precision has no effect here: it is for a CNN or a custom_model")
        if self.blueprint.masks.misfit:
            note(f"{self.blueprint.masks.misfit}, so it is not applied")


def resolve(written: Written, checkpoint: Checkpoint | None, folders: list[str], connection: Connection) -> Resolved:
    given, task = written.settings, None
    if checkpoint is None and "env" not in given:
        raise InputError("name an environment, such as CartPole-v1, or a config file that has `env`")
    with user_code.searching(folders):
        config = make_config(given) if checkpoint is None else _resumed(written, checkpoint)
        algorithm = catalog.find(config.algo)
    catalog.check_rllib_keys(written, algorithm)
    config.require_saved("custom_model_kwargs")
    surveyed = survey(config, folders, connection)
    described = surveyed.description
    if checkpoint is None:
        task = next((task for task in described.tasks if task in algorithm.presets), None)
        preset = algorithm.presets[task] if task else {}
        used, implied = algorithm.Settings.parsers(), rllib_meaning.implied(written, preset)
        layers = [algorithm.defaults, preset, {name: value for name, value in implied.items() if name in used}]
        with user_code.searching(folders):
            config = make_config(
                merge([*layers, catalog.own_defaults(algorithm), given, {"imports": described.imports}])
            )
    if isinstance(config.env, str):
        config = dataclasses.replace(config, env=described.name)
    return Resolved(config, task, surveyed)


def _resumed(written: Written, checkpoint: Checkpoint) -> Config:
    given, began_with = dict(written.settings), checkpoint.config.algo_name
    algo = given.pop("algo", began_with)
    if user_code.name_of(algo) != began_with and not user_code.needs_its_program(began_with):
        raise InputError(
            f"algo was {began_with} in this run, and cannot change to {user_code.name_of(algo)} on resuming"
        )
    before = make_config(catalog.saved_settings(checkpoint.settings, algo) | {"algo": algo})
    saved = dict(vars(before))
    if saved["legacy"] and "normalize_actions" in written.rllib_keys and given.pop("scale_actions", None):
        note("normalize_actions has no effect on a run that xcluster 0.1.0 began")
    for name in (field.name for field in dataclasses.fields(before) if field.metadata["fixed"]):
        if given.get(name, saved[name]) != saved[name]:
            raise InputError(f"{name} was {saved[name]} in this run, and cannot change to {given[name]} on resuming")
    if ("steps" in given or "iterations" in given) and checkpoint.progress.has_reached(saved["target_return"]):
        saved["target_return"] = None  # whoever asks for more steps does not mean to stop at once
    for name in ("on_episode", "on_iteration"):
        if saved[name] is not None and user_code.needs_its_program(saved[name]):
            saved[name] = None
    return make_config(merge([saved, given]))


def _callbacks(role: str, *references: Reference | None) -> list[Callable[..., object]]:
    return [user_code.resolve(reference, role) for reference in references if reference is not None]


def _require_memory(config: Config, blueprint: Blueprint) -> None:
    """The learner holds each step twice: in a rollout and in the batch."""
    step_bytes = 32 + sum(rows.nbytes for rows in blueprint.encoder.allocate(1).values())
    steps = config.steps_per_iteration
    require_memory(2 * step_bytes * steps, f"an iteration of {steps:,} steps", "lower batch_size or rollout_steps")
