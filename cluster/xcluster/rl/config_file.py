"""Reading YAML: xcluster's own files, RLlib's experiment files, and KEY=VALUE."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from xcluster import InputError
from xcluster.host.text import read_text
from xcluster.rl import rllib
from xcluster.rl.config import PARSERS, Settings
from xcluster.rl.settings import normal_key, parse_settings

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """YAML as people mean it: 1e-4 is a number, None is nothing, 010 is ten, and no key may appear twice."""

    def construct_document(self, node: yaml.Node) -> Any:
        pending, seen = [node], 0
        while pending:  # aliases can make a short file stand for a huge or endless one
            current, seen = pending.pop(), seen + 1
            if seen + len(pending) > MAX_VALUES:
                raise yaml.YAMLError(f"it expands to more than {MAX_VALUES:,} values")
            if isinstance(current, yaml.SequenceNode):
                pending += current.value
            elif isinstance(current, yaml.MappingNode):
                _refuse_repeats([key for key, _ in current.value])
                pending += [part for pair in current.value for part in pair]
        return super().construct_document(node)


def _refuse_repeats(keys: list[yaml.Node]) -> None:
    seen = set()
    for key in keys:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    if ":" in node.value:  # YAML 1.1 would read 1:30 as 90
        return str(node.value)
    return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else loader.construct_yaml_int(node)


_EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), list("-+0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.yaml_constructors["tag:yaml.org,2002:str"])


def _load(text: str, source: str) -> Any:
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = "YAML is indented with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{source}{line}{problem}") from None
    except RecursionError:
        raise InputError(f"{source}it is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}{str(error).splitlines()[0]}") from None
    if len(documents) > 1:
        raise InputError(f"{source}it holds {len(documents)} YAML documents, and a run takes one")
    return documents[0] if documents else None


def read_config(path: Path) -> Settings:
    source = f"{path}: "
    # Text copied from a web page is often indented with no-break spaces.
    written = _load(read_text(path, MAX_BYTES).replace("\N{NO-BREAK SPACE}", " "), source)
    if not isinstance(written, dict) or not written:
        raise InputError(f"{source}expected settings, such as `env: CartPole-v1`")
    experiments = [name for name, body in written.items() if _is_experiment(name, body)]
    if len(experiments) > 1:
        raise InputError(f"{source}it holds several experiments ({', '.join(map(str, experiments))}); keep one")
    if not experiments:
        return parse_settings(written, source)
    # An outer key that is not part of the experiment is a mistake, or an indentation that slipped.
    experiment = written.pop(experiments[0])
    settings = parse_settings({"config": experiment, "config.config": written}, source)
    implied: Settings = {"optimizer": "adam"}
    if "samplers" in settings and "envs" not in settings:
        implied["envs_per_sampler"] = 1
    return implied | settings


def _is_experiment(name: object, body: object) -> bool:
    key = normal_key(name)
    if not isinstance(body, dict) or key in rllib.SECTIONS or key in rllib.MEANINGLESS:
        return False
    inner = set(map(normal_key, body))
    return "run" in inner or (rllib.SPELLINGS.get(key, key) not in PARSERS and bool(inner & {"env", "config"}))


def parse_assignment(text: str) -> dict[str, Any]:
    """KEY=VALUE, where the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"expected KEY=VALUE, such as lr=1e-4, not {text!r}")
    return {key.strip(): _load(value, f"{text}: ")}
