"""The rules that hold for all of the C API."""

import re
import sys

from harness import ROOT

SCRIPT = ROOT / "tests/cluster/scripts/careless_calls.py"


def test_no_function_crashes_on_zeros_and_the_first_error_sticks(cluster):
    run = cluster.start(sys.executable, SCRIPT, PYTHONPATH=ROOT / "deploy", HP_THREADS=1).expect(0)
    assert run.out == ""
    exported = (ROOT / "client/hpclient.map").read_text().partition("*/")[2]
    assert f"{4 * len(re.findall('hp_', exported))} calls" in run.err
