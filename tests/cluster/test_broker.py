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
    cluster.start_daemon("--lease", 3600, "--broker-memory", "1M")
    return form_job(cluster.address, 2)


def open_call(pair, **call):
    for member in pair:
        member.offer(**call)
    return [member.bulk.receive()[0].grant for member in pair][0]


def open_reduction(pair, count):
    return open_call(pair, count=count)


def test_terms_are_summed_in_the_tree_and_not_by_sender(pair):
    # The members have terms 0 to 2 and 3 to 5. In the tree (big + (1 + 1)) + 0 is big + 2.
    # By sender big + 1 would round back to big, and so would the total.
    big = 2.0**24
    open_call(pair, count=1, terms=6)
    pair[0].send_chunk(0, floats(big), floats(1))
    pair[1].send_chunk(0, floats(1), floats(0))
    for member in pair:
        assert member.bulk.receive()[1] == [floats(big + 2)]


def test_credit_fits_the_budget_and_a_whole_window_may_be_in_flight(pair):
    grant = open_reduction(pair, 10**7)
    assert grant.window > 1
    assert grant.bytes * grant.window * (2 + 1) <= 2**20
    for rank, member in enumerate(pair):
        for index in range(grant.window):
            member.send_chunk(index, floats(index + rank) * (grant.bytes // 4))
    for index in range(grant.window):
        reply, payloads = pair[0].bulk.receive()
        assert (reply.sum.index, payloads) == (
            index,
            [floats(2 * index + 1) * (grant.bytes // 4)],
        )


def test_sending_past_the_credit_fails_the_job(pair):
    grant = open_reduction(pair, 10**7)
    for index in range(grant.window + 1):
        pair[0].send_chunk(index, bytes(grant.bytes))
    reason = pair[1].control.refusal()
    assert f"rank 0 sent chunk {grant.window} without credit" in reason


def test_a_chunk_of_the_wrong_size_fails_the_job(pair):
    open_reduction(pair, 4)
    pair[1].send_chunk(0, floats(1, 2, 3))
    assert "without its 1 frames of 16 bytes" in pair[0].control.refusal()


@pytest.mark.parametrize(
    ("other", "named"),
    [({"count": 8}, "8 float32"), ({"dtype": pb.INT32}, "4 int32"), ({"label": "y"}, '"y"')],
)
def test_calls_that_differ_are_both_named_to_both_ranks(pair, other, named):
    pair[0].offer(count=4)
    pair[1].offer(**{"count": 4, **other})
    for member in pair:
        first, second = member.control.refusal().split(", but rank 1")
        assert 'rank 0 is in all-reduce 0 "x" (sum of 4 float32' in first
        assert named in second


@pytest.mark.parametrize(
    "call", [{"terms": 0}, {"dtype": 77}, {"op": 9}, {"count": -1}, {"kind": 99}, {"root": 2}]
)
def test_a_call_that_makes_no_sense_fails_the_job(pair, call):
    for member in pair:
        member.offer(**call)
    assert "which hpd cannot serve" in pair[0].control.refusal()


def test_a_relayed_call_is_held_to_its_window_and_size(cluster, pair):
    grant = open_call(pair, kind=pb.Call.ALL_GATHER, terms=0)
    assert 2 * grant.window * grant.bytes * len(pair) <= 2**20
    for _ in range(grant.window):
        pair[0].send_piece(1, b"data")
        assert pair[1].bulk.receive()[1] == [b"data"]
    pair[0].send_piece(1, b"data")
    assert "rank 0 sent a piece without credit" in pair[1].control.refusal()
    other = form_job(cluster.address, 2, "other")
    open_call(other, kind=pb.Call.ALL_GATHER, terms=0)
    other[0].send_piece(1, bytes(grant.bytes + 1))
    assert f"more than one frame of {grant.bytes} bytes" in other[1].control.refusal()


def test_a_jobs_calls_take_turns_when_they_do_not_fit_its_memory_together(pair):
    for member in pair:
        member.control.send(
            id=2,
            rank_slot=member.rank_slot,
            group=pb.Group(name="g", ranks=[0, 1], generation=member.generation),
        )
        communicator_id = member.control.receive()[0].group.id << 32
    grant = open_reduction(pair, 2**15)
    for member in pair:
        member.offer(count=2**15, communicator_id=communicator_id)
        member.bulk.send(id=1, query=pb.Query())
    assert [member.bulk.receive()[0].HasField("report") for member in pair] == [True, True]
    for member in pair:
        member.send_chunk(0, bytes(grant.bytes))
        member.send_chunk(1, bytes(2**17 - grant.bytes))
    replies = [pair[0].bulk.receive()[0] for _ in range(3)]
    assert [reply.WhichOneof("body") for reply in replies] == ["sum", "sum", "grant"]


def test_a_stale_member_or_a_stranger_cannot_contribute(pair):
    pair[1].offer(count=1, generation=pb.GenerationId(epoch=99, counter=1))
    assert "rank 1 is stale" in pair[1].bulk.refusal()
    open_reduction(pair, 1)
    pair[0].control.send(floats(100), rank_slot=pair[1].rank_slot, chunk=pb.Chunk(member=1))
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
            HP_ROUTE="broker",
        )
        for job, file in enumerate(files)
    ]
    for run in runs:
        run.expect(0)
    hashes = [read_metrics(file)[-1]["weights_hash"] for file in files]
    assert hashes[0] == hashes[2] != hashes[1] == hashes[3]
    assert sorted(job["state"] for job in cluster.query("jobs")) == ["finished"] * 4 + ["running"]
