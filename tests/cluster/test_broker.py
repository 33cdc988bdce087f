"""The broker route, spoken to directly."""

import struct

import hpd_pb2 as pb
import pytest
from harness import read_metrics
from protocol import form_job


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


@pytest.fixture
def pair(cluster):
    cluster.start_daemon("--lease", 3600, "--broker-memory", 1)
    return form_job(cluster.address, 2)


def open_reduction(pair, count):
    for rank, member in enumerate(pair):
        member.offer([(rank, 1)], count=count)
    return [member.bulk.receive()[0].grant for member in pair][0]


def test_terms_are_summed_in_the_tree_and_not_by_sender(pair):
    # (big + 1) + (1 + 1) rounds to big + 2. By sender it would be big + 3, which rounds to big + 4.
    big = 2.0**24
    pair[0].offer([(0, 1)], count=1, terms=4)
    pair[1].offer([(1, 1), (2, 2)], count=1, terms=4)
    for member, payloads in zip(pair, ([floats(big)], [floats(1), floats(2)]), strict=True):
        assert member.bulk.receive()[0].HasField("grant")
        member.send_chunk(0, *payloads)
    for member in pair:
        assert member.bulk.receive()[1] == [floats(big + 2)]


def test_credit_fits_the_budget_and_a_whole_window_may_be_in_flight(pair):
    grant = open_reduction(pair, 10**7)
    assert grant.window > 1
    assert 4 * grant.chunk_elements * grant.window * (2 + 1) <= 2**20
    for rank, member in enumerate(pair):
        for index in range(grant.window):
            member.send_chunk(index, floats(index + rank) * grant.chunk_elements)
    for index in range(grant.window):
        reply, payloads = pair[0].bulk.receive()
        assert (reply.sum.index, payloads) == (
            index,
            [floats(2 * index + 1) * grant.chunk_elements],
        )


def test_sending_past_the_credit_fails_the_job(pair):
    grant = open_reduction(pair, 10**7)
    for index in range(grant.window + 1):
        pair[0].send_chunk(index, bytes(4 * grant.chunk_elements))
    reason = pair[1].control.refusal()
    assert f"rank 0 sent chunk {grant.window} of" in reason
    assert "without credit" in reason


def test_a_chunk_of_the_wrong_size_fails_the_job(pair):
    open_reduction(pair, 4)
    pair[1].send_chunk(0, floats(1, 2, 3))
    assert "without its 1 frames of 16 bytes" in pair[0].control.refusal()


@pytest.mark.parametrize(
    ("other", "named"),
    [({"count": 8}, "8 float32"), ({"dtype": pb.INT32}, "4 int32"), ({"label": "y"}, '"y"')],
)
def test_calls_that_differ_are_both_named_to_both_ranks(pair, other, named):
    pair[0].offer([(0, 1)], count=4)
    pair[0].bulk.send(id=1, query=pb.Query())  # its answer shows that the offer has been seen
    pair[0].bulk.receive()
    pair[1].offer([(1, 1)], **{"count": 4, **other})
    for member in pair:
        first, second = member.control.refusal().split(", but rank 1")
        assert 'rank 0 is in reduction 0 "x" (4 float32' in first
        assert named in second


def test_subtrees_that_do_not_cover_the_terms_fail_the_job(pair):
    pair[0].offer([(0, 1)], count=4, terms=3)
    pair[1].offer([(1, 2)], count=4, terms=3)
    assert "rank 1 does not offer a subtree at term 1" in pair[0].control.refusal()


def test_a_stale_member_or_a_stranger_cannot_contribute(pair):
    pair[1].offer([(1, 1)], count=1, generation=pb.GenerationId(epoch=99, counter=1))
    assert "rank 1 is stale" in pair[1].bulk.refusal()
    open_reduction(pair, 1)
    pair[0].control.send(floats(100), seat=pair[1].seat, chunk=pb.Chunk())
    pair[0].send_chunk(0, floats(1))
    pair[1].send_chunk(0, floats(2))
    assert pair[0].bulk.receive()[1] == [floats(3)]


def test_many_jobs_run_at_once_beside_one_that_is_stalled(cluster, pair):
    open_reduction(pair, 10**7)
    files = [cluster.folder / f"{job}.jsonl" for job in range(4)]
    runs = [
        cluster.launch(
            2,
            *cluster.hptrain("--steps", 20, "--seed", job % 2, "--metrics", file),
            HP_DAEMON=cluster.address,
        )
        for job, file in enumerate(files)
    ]
    for run in runs:
        run.expect(0)
    hashes = [read_metrics(file)[-1]["weights_hash"] for file in files]
    assert hashes[0] == hashes[2] != hashes[1] == hashes[3]
    assert sorted(job["state"] for job in cluster.query("jobs")) == ["finished"] * 4 + ["running"]
