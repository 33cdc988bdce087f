import tempfile
from pathlib import Path

import pytest
from harness import Cluster


@pytest.fixture
def cluster():
    # Not pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as folder:
        running = Cluster(Path(folder))
        yield running
        running.close()
