"""The weights do not depend on how the work is divided."""

import re

import pytest
from harness import BUILD, ROUTES, SANITIZED, SCRIPTED, SLOWED, read_metrics

# Dropout is on. It is wide enough for several buckets, many chunks, and kernels that use threads.
WIDE = {
    "n_embd": 256,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 12 if SANITIZED else 32,  # which still cuts a GEMM in tiles
    "attn_pdrop": 0.1,
    "embd_pdrop": 0.1,
    "resid_pdrop": 0.1,
}
STEPS = 2 if SANITIZED else 3


def train(cluster, workers, *flags, **variables):
    cluster.metrics.unlink(missing_ok=True)
    command = cluster.hptrain("--steps", STEPS, *flags)
    run = (
        cluster.launch(workers, *command, **variables)
        if workers
        else cluster.start(*command, **variables)
    )
    run.expect(0)
    *steps, last = read_metrics(cluster.metrics)
    assert [step["workers"] for step in steps] == [workers or 1] * STEPS
    return last["weights_hash"], tuple((step["loss"], step["grad_norm"]) for step in steps)


@pytest.mark.parametrize("micro_batches", [5] if SLOWED else [4, 5, 6])
def test_one_result_on_any_number_of_workers_and_threads(cluster, micro_batches):
    cluster.model(**WIDE)
    flags = ["--micro-batch", 3, "--global-batch", 3 * micro_batches]
    results = {
        train(cluster, workers, *flags, HP_THREADS=threads)
        for workers in (1, 2, 3)
        for threads in (1, 2)
    }
    assert len(results) == 1


def test_a_lone_program_idle_workers_and_the_plain_kernels_keep_the_promise(cluster):
    flags = ["--global-batch", 6]
    assert train(cluster, 0, *flags) == train(cluster, 5, *flags, HP_KERNELS="plain")


def test_the_hash_does_depend_on_the_seed_and_on_dropout(cluster):
    hashes = {train(cluster, 0)[0], train(cluster, 0, "--seed", 1)[0]}
    cluster.model(attn_pdrop=0)
    assert len(hashes | {train(cluster, 0)[0]}) == 3


def test_every_route_gives_the_same_bits(cluster):
    cluster.model(**WIDE)
    alone = train(cluster, 0, "--global-batch", 14)
    for route in ROUTES:
        assert train(cluster, 3, "--global-batch", 14, HP_ROUTE=route) == alone


def test_the_brokers_chunk_size_and_transport_make_no_difference(cluster):
    cluster.model(**WIDE)
    alone = train(cluster, 0, "--global-batch", 14)
    cluster.start_daemon("--insecure", "--broker-memory", "1M", address="tcp://127.0.0.1:*")
    assert (
        train(cluster, 3, "--global-batch", 14, HP_DAEMON=cluster.address, HP_ROUTE="broker")
        == alone
    )


def test_the_example_learns_and_ends_the_same_on_any_number_of_workers(cluster):
    outputs = {cluster.launch(n, BUILD / "examples/regression").expect(0).out for n in (1, 3)}
    assert len(outputs) == 1
    assert float(re.search(r"step 500: loss (\S+)", outputs.pop())[1]) < 0.01


def results_of(cluster, workers, scenario):
    lines = cluster.launch(workers, SCRIPTED, scenario).expect(0).out.splitlines()
    assert len(lines) == workers
    return {tuple(float(word) for word in line.split()[1:]) for line in lines}


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_a_parameter_that_some_ranks_do_not_use_gets_its_share_and_an_unused_one_nothing(
    cluster, workers
):
    # The losses are 2a and 4b, so da = 1 and db = 2.
    assert results_of(cluster, workers, "unused") == {(3, 2.236068, 0.85, 0.8333, 1)}


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_mean_is_over_targets_however_they_are_assigned(cluster, workers):
    assert results_of(cluster, workers, "uneven") == {(1.75, 1.75, 0.8364, 1, 1)}


def test_seeding_inside_one_micro_batch_does_not_reach_the_next(cluster):
    assert results_of(cluster, 1, "reseed") == results_of(cluster, 2, "reseed")


def test_a_job_can_train_a_second_model_with_the_same_names(cluster):
    assert results_of(cluster, 2, "second") == results_of(cluster, 2, "unused")


def test_bfloat16_keeps_the_promise_and_stays_near_float32(cluster):
    mixed = train(cluster, 0, "--precision", "bf16")
    assert train(cluster, 3, "--precision", "bf16", HP_THREADS=2) == mixed
    exact = train(cluster, 0)
    assert exact[0] != mixed[0]
    for mixed_step, exact_step in zip(mixed[1], exact[1], strict=True):
        assert mixed_step == pytest.approx(exact_step, rel=0.01)
