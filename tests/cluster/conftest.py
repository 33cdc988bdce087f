import signal
import tempfile
from pathlib import Path

import pytest
from harness import Cluster
from network import Network, can_make_namespaces

# Under nohup the programs would inherit an ignored SIGHUP, and rightly keep to that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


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
