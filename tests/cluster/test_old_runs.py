"""A checkpoint of 0.1.0 resumes with the tokens, length, split and schedule that it had."""

import json
import signal

import pytest
from data_files import measure
from harness import ENDLESS, read_metrics, wait_until
from old_runs import OLD_RUNS, RUNS, command, copy_checkpoint, resume, select
from released import list_changed_settings


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_as_it_did_in_its_release(cluster, name):
    kept = OLD_RUNS / "saved" / name
    lines = resume(cluster, name)
    expected = json.loads((kept / "expected.json").read_text())
    assert select(lines) == [pytest.approx(line, rel=1e-4) for line in expected]
    assert list_changed_settings(cluster, kept, cluster.folder / name) == []

    # The checkpoint that this release has written is of the same run.
    *_, again = resume(cluster, name)
    assert select([again]) == select(lines[-1:])
    assert again["weights_hash"] == lines[-1]["weights_hash"]


def test_eval_of_such_a_run_measures_what_it_validates_on(cluster):
    # The schedule has ended at step 1000, so the weights stay those that are validated then.
    out = copy_checkpoint(cluster, "prompts")
    run = cluster.start(*command("prompts", out, cluster.metrics, ENDLESS))
    wait_until(lambda: any("val_loss" in line for line in read_metrics(cluster.metrics)))
    run.signal(signal.SIGTERM)
    run.expect(3)
    *_, last = json.loads((OLD_RUNS / "saved/prompts/expected.json").read_text())
    found = measure(cluster, out, OLD_RUNS / "prompts.jsonl", "--val-samples", 2)
    assert found["loss"] == pytest.approx(last["val_loss"], rel=1e-4)
