"""A checkpoint of 0.1.0 resumes with the tokens, length, split and schedule that it had."""

import json

import pytest
from old_runs import OLD_RUNS, RUNS, resume, select


def read_settings(folder):
    return json.loads(max(folder.rglob("manifest.json")).read_text())["settings"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_as_it_did_in_its_release(cluster, name):
    kept = OLD_RUNS / "saved" / name
    lines = resume(cluster, name)
    expected = json.loads((kept / "expected.json").read_text())
    assert select(lines) == [pytest.approx(line, rel=1e-4) for line in expected]
    assert read_settings(kept).items() <= read_settings(cluster.folder / name).items()

    # The checkpoint that this release has written is of the same run.
    *_, again = resume(cluster, name)
    assert select([again]) == select(lines[-1:])
    assert again["weights_hash"] == lines[-1]["weights_hash"]
