"""Which files and samples train, and which validate."""

import os

import pytest
from data_files import as_lines, measure, pairs, start_tokenize, text_of, written
from folders import FOLDERS
from harness import read_metrics

MODEL = FOLDERS / "qwen2"  # which has weights, and no dropout


def train(cluster, *flags, data=()):
    """Gives what it said, its first validation loss if any, and its hash."""
    cluster.metrics.unlink(missing_ok=True)
    first, *more = data
    command = cluster.hptrain("--model", MODEL, "--steps", 4, "--data", first, *flags)
    run = cluster.start(*command, *(word for path in more for word in ["--data", path])).expect(0)
    lines = read_metrics(cluster.metrics)
    return run.err, lines[0].get("val_loss"), lines[-1]["weights_hash"]


def loss_on(cluster, data, *flags):
    return pytest.approx(measure(cluster, MODEL, data, *flags)["loss"], abs=1e-5)


def test_validation_is_drawn_by_the_seed_from_all_the_data(cluster):
    # Each topic has its own count of targets, so their sum tells which samples were measured.
    records = [{"prompt": "q", "completion": "c" * (n // 190)} for n in range(200)]
    data = written(cluster, "d.jsonl", as_lines(records))

    def count_of_last_topic(*flags):
        return measure(cluster, cluster.model(), data, "--val-samples", 10, *flags)["tokens"] - 10

    counts = [count_of_last_topic("--seed", seed) for seed in range(12)]
    assert max(counts) <= 4
    assert len(set(counts)) > 1
    assert count_of_last_topic("--no-shuffle") == 10


@pytest.mark.parametrize("flags", [[], ["--seed", 5], ["--no-shuffle"]])
def test_eval_measures_what_training_validated_on_and_the_rest_trains(cluster, flags):
    data = written(cluster, "d.jsonl", pairs(100, "first") + pairs(100, "last"))
    whole = ["--lr", 0, "--steps", 1, "--global-batch", 190]
    said, validated, _ = train(cluster, *whole, *flags, data=[data])
    assert "validation has 10 samples" in said
    assert validated == loss_on(cluster, data, "--val-samples", 10, *flags)
    part, everything = (
        measure(cluster, MODEL, data, "--val-samples", 10, *flags),
        measure(cluster, MODEL, data),
    )
    rest = everything["loss"] * everything["tokens"] - part["loss"] * part["tokens"]
    trained = read_metrics(cluster.metrics)[0]["loss"]
    assert trained == pytest.approx(rest / (everything["tokens"] - part["tokens"]), abs=1e-5)


def test_every_data_flag_counts_and_the_same_path_once(cluster):
    first, second = (
        written(cluster, "a.jsonl", pairs(9)),
        written(cluster, "b.jsonl", pairs(7, "b")),
    )
    joined = written(cluster, "joined.jsonl", pairs(9) + pairs(7, "b"))
    said, _, together = train(cluster, data=[first, second, "./b.jsonl"])
    assert together == train(cluster, data=[joined])[2]
    assert "a.jsonl, ./b.jsonl" in said


def test_a_folder_trains_on_train_and_validates_on_its_other_split(cluster):
    written(cluster, "set/README.md", "# About this data")
    training = written(cluster, "set/train.jsonl", pairs(40))
    testing = written(cluster, "set/test.jsonl", pairs(7, "other"))
    alone = train(cluster, "--val-samples", 0, data=[training])[2]

    said, validated, weights = train(cluster, data=[training.parent])
    assert (validated, weights) == (loss_on(cluster, testing), alone)
    for words in ["from train.jsonl", "from test.jsonl", "not used: README.md", "has 7 samples"]:
        assert words in said
    assert validated == loss_on(cluster, training.parent)

    _, validated, weights = train(cluster, "--val-samples", 3, data=[training.parent])
    assert (validated, weights) == (loss_on(cluster, training.parent, "--val-samples", 3), alone)

    said, validated, weights = train(cluster, "--val-samples", 0, data=[training.parent])
    assert ("not used: test.jsonl" in said, validated, weights) == (True, None, alone)

    own = written(cluster, "own.jsonl", pairs(5, "own"))
    said, validated, weights = train(cluster, "--val-data", own, data=[training.parent])
    assert "not used: test.jsonl" in said
    assert (validated, weights) == (loss_on(cluster, own), alone)


@pytest.mark.parametrize(
    ("trained", "validated", "unused"),
    [
        ("TRAIN.jsonl", "Valid.JSONL", "LICENSE dataset_info.json load.py test.jsonl"),
        ("data/train-00000-of-2.jsonl data/train-00001-of-2.jsonl", "data/dev.jsonl", "all.jsonl"),
        ("train/a.txt train/test_1.txt", "test/a.txt", "README"),
        ("wiki.train.raw", "wiki.valid.raw", "wiki.test.raw"),
        ("a.jsonl b.jsonl", "test.jsonl", ""),
        ("input.txt", "val.txt", ""),
        ("training_data/train.jsonl", "training_data/test.jsonl", ""),
        ("training_data/train.jsonl", "training_data/test.jsonl", "stats.json"),
        ("training_data_train.jsonl", "training_data_valid.jsonl", ""),
        ("training_data.jsonl", "training_data_val.jsonl", ""),
        ("eval_run/train.txt", "eval_run/val.txt", "eval_run/test.txt"),
        ("trainset.jsonl", "testset.jsonl", ""),
        ("myTrainData.jsonl", "myTestData.jsonl", ""),
        ("train.jsonl", "holdout.jsonl", ""),
        ("train-1.jsonl train-2.jsonl", "", "notes.md requirements.txt"),
        ("many-records.jsonl notes.md", "", "README.md README_zh.md make.py"),
        ("a.md", "", "a.md~ a.md.bak a.md:Zone.Identifier"),
        ("a.txt.bak", "", ""),
        ("README.md a.jsonl long_enough_to_be_most_of_it.py", "", ""),
        ("contest.jsonl train.jsonl", "", "README.md"),
        ("corpus.txt", "", "README.md"),
        ("test-1.jsonl test-2.jsonl", "", ""),
        ("README.md notes.md", "", ""),
        ("README.md requirements-dev.txt test/test_a.py train.py", "", ""),
        ("a.txt b.txt c.txt night-train.txt the-test.txt", "", ""),
    ],
)
def test_a_folders_splits_are_found_by_their_names(cluster, trained, validated, unused):
    for name in f"{trained} {validated} {unused}".split():
        written(
            cluster, f"set/{name}", as_lines([{"text": name}]) if "json" in name.lower() else name
        )
    run = start_tokenize(cluster, cluster.folder / "set")
    assert text_of(run).split() == trained.split()
    assert all(name in run.err for name in f"{validated} {unused}".split())
    measured = cluster.start("hptrain", "eval", "--model", cluster.model(), "--data", "set/")
    measured.expect(0, f"from {', '.join((validated or trained).split())}\n")


@pytest.mark.parametrize("apart", ["set/mine/own.jsonl", "set/mine"])
def test_validation_data_inside_the_folder_of_the_data_does_not_train(cluster, apart):
    training = written(cluster, "set/a.jsonl", pairs(20))
    written(cluster, "set/mine/own.jsonl", pairs(7, "own"))
    expected = train(cluster, "--val-data", apart, data=[training])[1:]
    assert train(cluster, "--val-data", apart, data=["set"])[1:] == expected
    assert train(cluster, "--val-data", apart, data=[training, apart])[1:] == expected
    assert "cannot show overfitting" in train(cluster, "--val-data", apart, data=[apart])[0]
    training.unlink()
    command = cluster.hptrain("--data", "set", "--val-data", apart)
    cluster.start(*command).expect(1, "set has no data to train on")


def test_a_file_that_two_paths_lead_to_trains_once_and_does_not_validate(cluster):
    files = [written(cluster, f"set/{name}.jsonl", pairs(20, name)) for name in ["train", "test"]]
    assert train(cluster, data=["set", *files])[1:] == train(cluster, data=files)[1:]


def test_hosts_with_other_validation_data_are_refused(cluster):
    cluster.start_daemon()
    workers = [
        cluster.start_worker(rank, 2, *cluster.hptrain("--val-data", written(cluster, name, name)))
        for rank, name in enumerate(["one.txt", "two.txt"])
    ]
    for worker in workers:
        worker.expect(1, "the validation data")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--data missing.jsonl", 1, "cannot open missing.jsonl"),
        ("--data bad.jsonl", 1, "bad.jsonl, line 3, is not one valid JSON record"),
        ("--data good.jsonl --val-data missing.txt", 1, "cannot open missing.txt"),
        ("--data good.jsonl --val-samples 2", 2, "leaves none of the 2 to train on"),
        ("--val-data good.jsonl", 2, "--data is required"),
        ("--out model", 2, "--out is the folder of --model"),
        ("--metrics missing/m.jsonl", 1, "cannot open the metrics file missing/m.jsonl"),
        ("--swap missing", 1, '--swap: cannot write in "missing"'),
    ],
)
def test_a_dry_run_checks_what_it_is_given(cluster, flags, status, message):
    written(cluster, "good.jsonl", pairs(2))
    written(cluster, "bad.jsonl", pairs(2) + "{")
    command = ["hptrain", "--model", cluster.model(), "--dry-run", *flags.split()]
    cluster.start(*command).expect(status, message)


def test_just_the_files_that_validate_do_not_train_by_whatever_name(cluster):
    for name in ["g/train", "g/test", "h/train", "h/test", "f/a", "f/z"]:
        written(cluster, f"{name}.jsonl", pairs(3, name))
    (cluster.folder / "link.jsonl").hardlink_to(cluster.folder / "f/z.jsonl")

    def plan(*flags):
        return cluster.start("hptrain", "--model", MODEL, "--dry-run", *flags)

    both = plan("--data", "g", "--data", "f/a.jsonl", "--val-data", "g")
    assert "not used" not in both.expect(0, "from train.jsonl, f/a.jsonl\n", "and 6 train").err
    plan("--data", "g", "--val-data", "h").expect(0, "not used: h/train.jsonl\n")
    for data, apart in [(cluster.folder / "f", "f/z*"), ("./f", "f/z*"), ("f", "link.jsonl")]:
        plan("--data", data, "--val-data", apart).expect(0, "from a.jsonl\n", "and 3 train")
    plan("--data", "f/a.jsonl", "--val-data", "f").expect(1, "f/a.jsonl has no data to train on")
    plan("--data", "./f", "--val-data", "f").expect(0, "cannot show overfitting")


@pytest.mark.parametrize(
    ("first", "then", "kind", "other"),
    [
        ("--epochs 1", "--steps 5", "short", "filled"),
        ("--steps 1", "--epochs 2", "filled", "short"),
    ],
)
def test_a_runs_file_and_card_repeat_how_its_epochs_end(cluster, first, then, kind, other):
    written(cluster, "d.jsonl", pairs(6))
    same = ["--model", MODEL, "--data", "d.jsonl", "--global-batch", 4, "--schedule", "constant"]

    def start(flags):
        return cluster.start("hptrain", *same, "--out", "run", *flags.split())

    start(first).expect(0)
    start(f"{then} --last-batch {other}").expect(1, f"began with --last-batch {kind}")
    start(then).expect(0)
    start("--epochs 1").expect(1, "it is past --epochs 1 (step 2)")
    assert f"--last-batch {kind}" in (cluster.folder / "run/README.md").read_text()
    cluster.start("hptrain", "--config", "run/hptrain.conf", "--out", "again").expect(0)
    weights = [
        (cluster.folder / out / "model.safetensors").read_bytes() for out in ["run", "again"]
    ]
    assert weights[0] == weights[1]


def test_a_prime_number_of_records_keeps_the_micro_batch(cluster):
    data = written(cluster, "d.jsonl", pairs(17))
    run = cluster.start("hptrain", "--model", MODEL, "--data", data, "--epochs", 1, "--dry-run")
    run.expect(0, "--steps 1 (1 epoch), --global-batch 20, --micro-batch 4")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--data one.jsonl empty.jsonl", 2, "repeat the flag, or quote a pattern"),
        ("--data empty.jsonl", 1, "empty.jsonl is empty"),
        ("--data one.jsonl --data empty.jsonl", 0, "empty.jsonl is empty"),
        ("--data one.jsonl", 0, "in 1 sample of"),
        ("--data pipe", 1, "give --data -"),
        ("--config piped.conf", 1, "under hpctl run the - has to be on the command line"),
        ("--data one.jsonl --last-batch long", 2, "--last-batch is short or filled"),
    ],
)
def test_a_message_about_the_data_names_the_cause(cluster, flags, status, message):
    written(cluster, "one.jsonl", pairs(1))
    written(cluster, "empty.jsonl", "")
    written(cluster, "piped.conf", "data = -\n")
    os.mkfifo(cluster.folder / "pipe")
    cluster.start("hptrain", "--model", MODEL, "--dry-run", *flags.split()).expect(status, message)
