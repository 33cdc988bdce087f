"""A run that release 0.1.0 began goes on reading its model's folder as that release did."""

import json
import shutil

import pytest
from old_folders import ALL_STEPS, CASES, RECORDED, SAVED_STEPS, train


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_keeps_its_tokens_settings_and_weights_through_each_resume(cluster, name):
    expected = json.loads((RECORDED / name / "expected.json").read_text())
    shutil.copytree(RECORDED / name / "checkpoints", cluster.folder / "out/checkpoints")
    assert train(cluster, name, SAVED_STEPS)[-1]["weights_hash"] == expected["weights_hash"]
    for steps, then in zip(range(SAVED_STEPS + 1, ALL_STEPS + 1), expected["later"], strict=True):
        step = train(cluster, name, steps)[0]
        assert {key: step[key] for key in then} == pytest.approx(then, rel=1e-5)
