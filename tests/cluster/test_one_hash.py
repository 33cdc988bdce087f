"""This machine ends each short run of one_hash.py with the hash that all the others have had."""

import json

import pytest
from one_hash import HASHES, SHORT_RUNS, find_own_build, train


@pytest.mark.parametrize("name", SHORT_RUNS)
def test_every_family_and_a_job_that_mixes_them_have_the_committed_hash(cluster, name):
    cluster.start_daemon()
    machines = find_own_build().list_machines()
    jobs = {each.family: [each] for each in machines} | {"mixed": machines}
    found = {
        kind: train(cluster, SHORT_RUNS[name], job)[-1]["weights_hash"]
        for kind, job in jobs.items()
    }
    assert found == dict.fromkeys(jobs, json.loads(HASHES.read_text())[name])
