"""hptrain's ways to need less memory, and to know beforehand."""

import re

import pytest
from harness import COLUMNS, SCRIPTED, read_metrics

DROPOUT = {"n_embd": 64, "n_layer": 3, "attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1}
SEVEN_BILLION = {"n_embd": 4096, "n_head": 32, "n_layer": 34, "vocab_size": 50257}


def final_line(cluster, workers, *flags):
    cluster.launch(workers, *cluster.hptrain("--steps", 2, *flags)).expect(0)
    return read_metrics(cluster.metrics)[-1]


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_every_way_to_save_memory_gives_the_same_bits(cluster, precision):
    cluster.model(**DROPOUT)
    swap = ["--swap", cluster.folder]
    ways = [
        ["--recompute", "none"],
        ["--recompute", "selective"],
        ["--recompute", "full"],
        swap,
        [*swap, "--recompute", "selective"],
        [*swap, "--recompute", "full"],
        ["--activation-budget", "700K"],
    ]
    hashes = {
        final_line(cluster, 1 + number % 2, "--precision", precision, *way)["weights_hash"]
        for number, way in enumerate(ways)
    }
    assert len(hashes) == 1


def test_a_weight_in_two_recomputed_blocks_is_reduced_whole(cluster):
    run = cluster.launch(2, SCRIPTED, "recompute").expect(0)
    assert run.out.count("13.500000 9.000000") == 2


def test_a_dry_run_counts_a_huge_model_without_data_or_workers(cluster):
    cluster.model(**SEVEN_BILLION)
    ranks = cluster.dry_run("--mesh", "dp=3", "--micro-batch", 1, "--global-batch", 4)
    weights = 4 * (34 * (12 * 4096**2 + 13 * 4096) + (50257 + 32 + 2) * 4096)
    assert [rank["weights"] for rank in ranks] == pytest.approx([weights] * 3, rel=0.01)
    assert ranks[0]["optimizer"] == pytest.approx(2 * weights, rel=0.01)
    assert ranks[0]["total"] == pytest.approx(sum(ranks[0][key] for key in COLUMNS[:5]), rel=0.01)


def test_a_dry_run_shows_what_recompute_and_a_budget_save(cluster):
    cluster.model(n_embd=256, n_head=4, n_layer=12)
    none, selective, full = (
        cluster.dry_run("--recompute", how)[0]["activations"]
        for how in ("none", "selective", "full")
    )
    assert none > selective / 0.75 > selective > full
    assert none > 3 * full
    budget = (selective + full) / 2
    assert full < cluster.dry_run("--activation-budget", int(budget))[0]["activations"] <= budget


def test_the_minimum_that_a_refused_budget_names_is_accepted(cluster):
    cluster.model(n_embd=256, n_head=4, n_layer=12)
    refused = cluster.start(*cluster.hptrain("--activation-budget", "1k")).expect(1)
    minimum = re.search(r"the minimum is (\d+ MiB)", refused.err)[1]
    cluster.dry_run("--micro-batch", 2, "--activation-budget", minimum)


def test_a_run_that_cannot_fit_says_so_before_it_allocates(cluster):
    cluster.model(**SEVEN_BILLION | {"n_layer": 4000})
    cluster.launch(2, *cluster.hptrain()).expect(
        1, "the run does not fit in memory: the 2 workers here need", "TiB of weights"
    )


def test_only_the_workers_of_one_host_count_against_its_limit(cluster):
    needed = cluster.dry_run("--mesh", "dp=2", "--micro-batch", 2)[0]["total"]
    command = cluster.hptrain("--steps", 1, "--memory-limit", int(1.5 * needed))
    cluster.launch(2, *command).expect(1, "the limit given")
    cluster.start_daemon()
    workers = [cluster.start_worker(rank, 2, *command, HP_HOST=f"host{rank}") for rank in (0, 1)]
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_swap_folder_that_is_missing_is_named(cluster):
    cluster.start(*cluster.hptrain("--swap", "nowhere")).expect(
        1, '--swap: cannot write in "nowhere"'
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recompute", "all"], "none, selective or full"),
        (["--activation-budget", "lots"], "such as 512M"),
        (["--activation-budget", "0"], "such as 512M"),
        (["--activation-budget", "1G", "--recompute", "full"], "not both"),
        (["--mesh", "dp=2"], "--mesh has 2 workers, but the job has 1"),
        (["--mesh", "2"], "as in dp=2,tp=4"),
    ],
)
def test_wrong_memory_flags_are_usage_errors(cluster, flags, message):
    cluster.start(*cluster.hptrain(*flags)).expect(2, message)
