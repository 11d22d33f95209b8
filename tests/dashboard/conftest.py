import pytest

from support.cluster import Cluster
from support.dashboard import chromium, dashboard_of
from support.jobs import wait_for_state
from support.leaks import MARK
from support.venvs import make_venv


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With a refused worker, and a training job that has ended."""
    folder = tmp_path_factory.mktemp("dashboard")
    with Cluster(folder, "--worker-timeout", 3600, env={MARK: "outlives a test that restarts it"}) as cluster:
        (folder / "project").mkdir()
        train = ["train", "CartPole-v1", "--steps", 4096, "--set", "lr=1e-3", "--out", "runs/first", "--detach"]
        cluster.training = cluster.cli(*train, cwd=folder / "project").stdout.strip()
        cluster.old = make_venv(folder / "old")
        cluster.old.disguise("gymnasium", "0.29.1")
        cluster.cli("connect", "--address", cluster.address, python=cluster.old.python, expect=1)
        wait_for_state(cluster, cluster.training, "succeeded")
        cluster.wait_for(lambda status: status["workers"][0]["usage"])
        yield cluster


@pytest.fixture(scope="module")
def dashboard(cluster):
    with dashboard_of(cluster) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def window(dashboard):
    with chromium() as browser:
        context = browser.new_context(base_url=dashboard.url, permissions=["clipboard-read", "clipboard-write"])
        yield context.new_page()


@pytest.fixture
def page(window, dashboard):
    """Signed in. No script may fail, and nothing may be asked of another server."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        "request": lambda request: request.url.startswith(dashboard.url) or faults.append(request.url),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    window.set_viewport_size({"width": 1280, "height": 800})
    window.goto(f"/?token={dashboard.key}")
    yield window
    window.goto("about:blank")
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert faults == []
