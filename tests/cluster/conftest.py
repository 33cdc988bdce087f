import signal
import tempfile
from pathlib import Path

import pytest
from harness import Cluster

# Under nohup the programs would inherit an ignored SIGHUP, and rightly keep to that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def cluster():
    # Not pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as folder:
        running = Cluster(Path(folder))
        yield running
        running.close()
