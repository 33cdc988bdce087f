import os
import random
import signal
import tempfile
from pathlib import Path

import pytest
from harness import Cluster
from network import Network, can_make_namespaces
from people import make_users

# Under nohup the programs would inherit an ignored SIGHUP, and rightly keep to that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_modifyitems(items):
    """With ONE_CASE_EACH, a parametrized test runs one of its cases, which its name and the
    sanitizer choose."""
    if not os.environ.get("ONE_CASE_EACH"):
        return
    cases = {}
    for item in items:
        cases.setdefault(item.originalname, []).append(item)
    items[:] = [
        random.Random(name + os.environ["SANITIZERS"]).choice(own) for name, own in cases.items()
    ]


@pytest.fixture
def cluster():
    # Not pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as folder:
        running = Cluster(Path(folder))
        yield running
        running.close()


@pytest.fixture
def network(cluster):
    if not can_make_namespaces():
        pytest.skip("it needs the right to make network namespaces")
    made = Network(3)
    yield made
    made.close()


@pytest.fixture
def users(cluster):
    """Two ordinary users of this machine."""
    if os.geteuid() != 0:
        pytest.skip("it needs the right to act as other users")
    return make_users(cluster, ["daemon", "nobody"])
