"""A running dashboard, and a real browser that can reach nothing but this machine."""

import contextlib
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from support.jobs import start_cli

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Dashboard(NamedTuple):
    url: str
    key: str
    greeting: str


@contextlib.contextmanager
def dashboard_of(cluster):
    with start_cli(cluster, "dashboard", "--port", 0, "--address", cluster.address) as server:
        try:
            greeting = server.stdout.readline() + server.stdout.readline()
            url, key_file = re.search(r"is at (\S+)\nIts viewing key is in (.+)", greeting).groups()
            yield Dashboard(url, Path(key_file).read_text().strip(), greeting)
        finally:
            server.terminate()
        assert (server.stderr.read(), server.wait()) == ("", 0)


@contextlib.contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS)
