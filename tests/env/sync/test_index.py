import os

import pytest

from support.venvs import write_files
from xcluster import InputError
from xcluster.env.sync.index import index_settings, pip_settings

MIRROR = "https://mirror.example.org/simple"


@pytest.fixture(autouse=True)
def configured(unconfigured, tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("UV_NO_CONFIG")
    write_files(tmp_path, {"xdg_config_home/pip/pip.conf": f"[global]\nindex_url = {MIRROR}\n"})


def test_pips_layers_override_each_other_in_pips_order(tmp_path):
    write_files(tmp_path, {"xdg_config_dirs/pip/pip.conf": "[global]\nindex-url = a\ncert = a\n[install]\nproxy = a"})
    write_files(tmp_path, {"chosen.conf": "[global]\nproxy = b\ncert = b"})
    assert pip_settings(os.environ)["index-url"] == MIRROR
    chosen = pip_settings({**os.environ, "PIP_CONFIG_FILE": "chosen.conf", "PIP_CERT": "c"})
    assert (chosen["proxy"], chosen["cert"]) == ("a", "c")
    assert chosen["index-url"] != MIRROR


def test_extra_indexes_are_all_searched_and_absent_folders_are_passed_over(tmp_path):
    extra = f"https://example.org/a\n{tmp_path.as_uri()}/absent {tmp_path.as_uri()}"
    variables = index_settings({**os.environ, "PIP_EXTRA_INDEX_URL": extra}).variables
    assert variables["UV_INDEX_URL"] == MIRROR
    assert variables["UV_EXTRA_INDEX_URL"] == f"https://example.org/a {tmp_path.as_uri()}"
    assert variables["UV_INDEX_STRATEGY"] == "unsafe-best-match"


@pytest.mark.parametrize(
    ("file", "text", "uses_pips"),
    [
        ("xdg_config_home/uv/uv.toml", 'index-url = "https://example.org"', False),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "https://example.org"\ndefault = true', False),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "https://example.org"', True),
    ],
)
def test_a_default_index_given_to_uv_wins_over_pips(tmp_path, file, text, uses_pips):
    write_files(tmp_path, {file: text})
    assert ("UV_INDEX_URL" in index_settings(os.environ).variables) == uses_pips


def test_a_broken_pip_configuration_is_named(tmp_path):
    write_files(tmp_path, {"xdg_config_home/pip/pip.conf": "index-url = nowhere"})
    with pytest.raises(InputError, match=r"pip\.conf"):
        index_settings(os.environ)
