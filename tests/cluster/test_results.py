"""What --out shows of a run, and the weights that --keep-best and --patience end it with."""

import json
import os
import re
import signal
import subprocess
from xml.etree import ElementTree

import pytest
from event_files import crc32c, read_scalars
from folders import copy_of
from harness import BUILD, ENDLESS, SANITIZED, TEXT, count_places, read_metrics, wait_until

FAULTS = BUILD / "tests/cluster/libdisk_faults.so"
CHOOSING = ["--keep-best", "--patience", 3]
EVERY = 3
SVG = "{http://www.w3.org/2000/svg}"


def overfit(cluster, out, *flags):
    """A command whose validation loss falls for about a dozen steps, and then rises."""
    train, held_out = cluster.folder / "train.txt", cluster.folder / "held_out.txt"
    if not train.exists():
        cluster.model(tie_word_embeddings=False)  # so that a pipeline gives the same bits too
        train.write_bytes(TEXT.read_bytes()[:300])
        held_out.write_bytes(TEXT.read_bytes()[-300:])
    data = ["--data", train, "--val-data", held_out, "--seq-len", 16, "--eval-every", EVERY]
    rate = ["--lr", 0.01, "--schedule", "constant", "--steps", 60, "--checkpoint-every", 10]
    places = ["--out", cluster.folder / out, "--metrics", cluster.folder / f"{out}.jsonl"]
    return cluster.hptrain(*data, *rate, *places, *flags)


def train(cluster, out, *flags, status=0):
    return cluster.start(*overfit(cluster, out, *flags), HP_THREADS=1).expect(status)


def metrics_of(cluster, out):
    return read_metrics(cluster.folder / f"{out}.jsonl")


def validations_of(lines):
    return {
        line["step"] - 1 if "step" in line else line["steps"]: line["val_loss"]
        for line in lines
        if "val_loss" in line
    }


def to_float32(value):
    """Either neighbour will do, as the metrics' 15 digits cannot tell how a tie was rounded."""
    return pytest.approx(value, rel=2**-23, abs=0)


def shown(out):
    """All of a finished run that must not depend on faults: that is not the card's command."""
    card = re.sub(r"(?s)```sh.*```|<!--.*", "", (out / "README.md").read_text())
    files = [(out / name).read_bytes() for name in ("model.safetensors", "loss.svg")]
    return card, read_scalars(out), files


def read_curves(out):
    lines = ElementTree.parse(out / "loss.svg").iter(f"{SVG}polyline")
    return {
        line.get("id"): [tuple(map(float, xy.split(","))) for xy in line.get("points").split()]
        for line in lines
    }


def killed_at(count, path):
    """The variables with which a worker dies as it writes to that file for the count-th time."""
    return {
        "LD_PRELOAD": FAULTS,
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "FAULT": "kill",
        "FAULT_ON": path,
        "FAULT_AT": count,
    }


# ---- What is shown ----


def test_the_reader_of_events_has_the_checksum_of_rfc_3720():
    assert crc32c(bytes(32)) == 0x8A9136AA


def test_the_events_the_chart_and_the_card_have_the_metrics_losses(cluster):
    train(cluster, "out", "--steps", 10, "--schedule", "cosine")
    out, (*steps, done) = cluster.folder / "out", metrics_of(cluster, "out")
    validations = validations_of([*steps, done])
    assert list(validations) == [3, 6, 9, 10]
    fields = {"train/loss": "loss", "train/grad_norm": "grad_norm", "train/learning_rate": "lr"}
    assert read_scalars(out) == {
        tag: [(line["step"], to_float32(line[field])) for line in steps]
        for tag, field in fields.items()
    } | {"eval/loss": [(step, to_float32(loss)) for step, loss in validations.items()]}

    curves = read_curves(out)
    (left, top), *_, (right, bottom) = curves["training"]
    assert left < right
    assert top < bottom
    first, last = steps[0]["loss"], steps[-1]["loss"]
    losses = {line["step"]: line["loss"] for line in steps}
    for name, values in [("training", losses), ("validation", validations)]:
        for (x, y), (step, loss) in zip(curves[name], values.items(), strict=True):
            assert x == pytest.approx(left + (right - left) * (step - 1) / 9, abs=0.2)
            assert y == pytest.approx(
                top + (bottom - top) * (loss - first) / (last - first), abs=0.2
            )

    card = (out / "README.md").read_text()
    assert card.startswith("---\nlibrary_name: transformers\n")
    assert f"`{done['weights_hash']}`" in card
    assert f"{first:.4f} in step 1, and {last:.4f} in step 10" in card
    rows = re.findall(r"(?m)^\| (\d+) \| .* \| (.*) \|$", card)
    assert rows == [(str(step), f"{loss:.4f}") for step, loss in validations.items()]


def test_a_long_run_keeps_every_event_and_a_history_of_means(cluster):
    model = cluster.model("tiny", n_layer=1, n_embd=2, n_head=1)
    small = ["--model", model, "--seq-len", 2, "--micro-batch", 1, "--global-batch", 1]
    rare = ["--eval-every", 1000, "--checkpoint-every", 0]
    for steps in (2051, 2101):
        train(cluster, "out", *small, *rare, "--steps", steps)
    out = cluster.folder / "out"
    losses = [line["loss"] for line in metrics_of(cluster, "out") if "step" in line]
    assert read_scalars(out)["train/loss"] == list(enumerate(map(to_float32, losses), 1))
    manifest = cluster.start("hpctl", "checkpoint", "inspect", out, "--json").expect(0).out
    points = json.loads(manifest)["history"]["steps"]
    pairs = [losses[i : i + 2] for i in range(0, 2101, 2)]
    assert [point[2] for point in points] == pytest.approx([sum(p) / len(p) for p in pairs])
    assert len(read_curves(out)["training"]) == len(pairs)


def test_a_stopped_run_shows_its_steps_without_a_metrics_file(cluster):
    out = cluster.folder / "out"
    command = cluster.hptrain("--out", out, *ENDLESS)
    at = command.index("--metrics")
    run = cluster.start(*command[:at], *command[at + 2 :])
    wait_until(lambda: any(path.stat().st_size > 1000 for path in out.glob("*tfevents*")))
    run.signal(signal.SIGTERM)
    done = int(re.search(r"stopped after step (\d+)", run.expect(3).err)[1])
    assert [step for step, _ in read_scalars(out)["train/loss"]] == list(range(1, done + 1))
    assert f"up to step {done:,}<" in (out / "loss.svg").read_text()
    assert not (out / "README.md").exists()


def test_events_that_are_torn_or_of_another_run_are_replaced(cluster):
    train(cluster, "plain", "--steps", 6)
    train(cluster, "other", "--steps", 9, "--seed", 1)
    [foreign] = (cluster.folder / "other").glob("*tfevents*")
    events = cluster.folder / "out" / foreign.name
    events.parent.mkdir()
    events.write_bytes(foreign.read_bytes())
    train(cluster, "out", "--steps", 3)
    events.write_bytes(events.read_bytes()[:-70])
    train(cluster, "out", "--steps", 6)
    assert shown(cluster.folder / "out") == shown(cluster.folder / "plain")


def test_the_cards_command_is_what_a_shell_needs_but_for_secrets(cluster):
    data = cluster.folder / "it's ``` <b>$(x)\n# \\ é\udcff.txt"
    data.write_bytes(TEXT.read_bytes())
    secrets = ["hf_" + "aB3" * 12, "the-own-token", "me:password"]
    prompt = "{} {} https://{}@example.org".format
    command = overfit(cluster, "out", "--steps", 1, "--data", data, "--sample", 1)
    cluster.start(*command, "--prompt", prompt(*secrets), HF_TOKEN=secrets[1]).expect(0)
    card = (cluster.folder / "out/README.md").read_text()
    [code] = re.findall(r"(?s)\n````sh\n(.*)\n````\n", card)
    echo = subprocess.run(["bash", "-c", f"printf '%s\\0' {code}"], capture_output=True, check=True)
    words = [*command, "--prompt", prompt(*["REDACTED"] * 3)]
    assert echo.stdout.split(b"\0")[:-1] == [os.fsencode(str(word)) for word in words]
    assert re.search(r"(?m)^- Read from ````\$'.*'````: ", card)
    assert not any(secret in card for secret in secrets)


def test_the_card_replaces_the_bases_and_its_own_but_not_a_users(cluster):
    model, out = copy_of(cluster, "gpt2"), cluster.folder / "out"
    base = "\ufeff---\r\nlicense: 'apache-2.0' # free\r\n---\r\nlicense_name: no\r\n"
    (model / "README.md").write_text(base)
    (model / "events.out.tfevents.1.theirs").write_text("of the base's training")
    out.mkdir()
    (out / "README.md").write_text(base)
    (out / "loss.svg").write_text("mine")
    for steps in (1, 2):
        train(cluster, "out", "--model", model, "--steps", steps)
    card = (out / "README.md").read_text()
    assert re.findall(r"(?m)^(?:license|base_model).*", card) == ['license: "apache-2.0"']
    assert "those after step 2." in card
    assert "](hptrain-loss.svg)" in card
    assert [step for step, _ in read_scalars(out)["eval/loss"]] == [0, 2]

    (out / "README.md").write_text(edited := card.replace("A fine-tuned", "My"))
    run = train(cluster, "out", "--model", model, "--steps", 3)
    assert "the model card is in hptrain-README.md" in run.err
    assert [(out / name).read_text() for name in ("README.md", "loss.svg")] == [edited, "mine"]
    assert "those after step 3." in (out / "hptrain-README.md").read_text()


def test_a_merged_model_does_not_get_the_results_of_the_run_that_made_its_base(cluster):
    base, merged = cluster.folder / "base", cluster.folder / "merged"
    train(cluster, "base", "--steps", 1)
    cluster.start("hptrain", "export", "--model", base, "--gguf", base / "base.gguf").expect(0)
    train(cluster, "out", "--model", base, "--lora", 2, "--steps", 1)
    adapter = cluster.folder / "out/adapter"
    cluster.start("hptrain", "export", "--model", adapter, "--out", merged).expect(0)
    assert sorted(path.name for path in merged.iterdir()) == ["config.json", "model.safetensors"]


# ---- The best weights, and stopping early ----


def stopping_step(validations, patience):
    """By the rule of the EarlyStoppingCallback of `transformers`."""
    best, counter = None, 0
    for step, loss in validations.items():
        best, counter = (loss, 0) if best is None or loss < best else (best, counter + 1)
        if counter >= patience:
            return step
    return None


def test_patience_ends_the_run_and_the_best_weights_are_those_of_a_run_up_to_them(cluster):
    train(cluster, "all")
    validations = validations_of(metrics_of(cluster, "all"))
    end = stopping_step(validations, 3)
    best = min((step for step in validations if step <= end), key=validations.get)
    assert EVERY < best < end < 60
    sample = ["--sample", 20, "--temperature", 0]
    for out, flags, kept in [("best", CHOOSING, best), ("last", ["--patience", 3], end)]:
        run = train(cluster, out, *flags, *sample)
        plain = train(cluster, f"plain-{out}", "--steps", kept, *sample)
        assert f"stopping early after step {end} of 60" in run.err
        assert run.out == plain.out
        done, expected = metrics_of(cluster, out)[-1], metrics_of(cluster, f"plain-{out}")[-1]
        assert (done["steps"], done["weights_hash"]) == (end, expected["weights_hash"])
        files = [cluster.folder / name / "model.safetensors" for name in (out, f"plain-{out}")]
        assert files[0].read_bytes() == files[1].read_bytes()
    done = metrics_of(cluster, "best")[-1]
    assert (done["best_step"], done["best_val_loss"]) == (best, validations[best])

    before, lines = shown(cluster.folder / "best"), len(metrics_of(cluster, "best"))
    train(cluster, "best", *CHOOSING)
    assert shown(cluster.folder / "best") == before
    assert [line["steps"] for line in metrics_of(cluster, "best")[lines:]] == [end]


@pytest.mark.parametrize("lora", [[], ["--lora", 2]], ids=["full", "lora"])
def test_the_other_commands_take_an_unfinished_runs_best_weights(cluster, lora):
    train(cluster, "base", "--steps", 3)
    flags = ["--model", cluster.folder / "base", "--keep-best", "--lr", 0.03, *lora]
    train(cluster, "whole", *flags)
    best = int(metrics_of(cluster, "whole")[-1]["best_step"])
    assert 0 < best < 50
    command = overfit(cluster, "cut", *flags)
    cluster.start(*command, **killed_at(1, "model.safetensors")).expect(-signal.SIGKILL)
    for run in ("whole", "cut"):
        export = ["hptrain", "export", "--model", cluster.folder / run]
        cluster.start(*export, "--out", cluster.folder / f"{run}-copy").expect(0)
        said = cluster.start(*export, "--gguf", cluster.folder / f"{run}.gguf").expect(0).err
    assert f"those after step {best}\n" in said
    for name in ("{}-copy/model.safetensors", "{}.gguf"):
        whole, cut = (cluster.folder / name.format(run) for run in ("whole", "cut"))
        assert whole.read_bytes() == cut.read_bytes()


def test_a_short_fine_tune_that_chooses_validates_after_each_epoch(cluster):
    train(cluster, "base", "--steps", 1)
    data, out = cluster.folder / "records.jsonl", cluster.folder / "out"
    data.write_text("".join(json.dumps({"text": f"Number {i}"}) + "\n" for i in range(100)))
    command = ["hptrain", "--model", cluster.folder / "base", "--data", data, "--out", out]
    assert "too few" not in cluster.start(*command, "--keep-best").expect(0).err
    assert [step for step, _ in read_scalars(out)["eval/loss"]] == [0, 3, 6, 9]
    cluster.start(*command, "--keep-best", "--steps", 13).expect(0)
    assert [step for step, _ in read_scalars(out)["eval/loss"]] == [0, 3, 6, 9, 12, 13]


def test_the_starting_weights_may_be_the_best_but_take_no_part_in_patience(cluster):
    train(cluster, "base", "--steps", 12)
    flags = ["--model", cluster.folder / "base", "--lora", 2]
    run = train(cluster, "out", *flags, "--lr", 30, "--keep-best", "--patience", 1)
    train(cluster, "start", *flags, "--lr", 0, "--steps", 1)
    lines = metrics_of(cluster, "out")
    validations = validations_of(lines)
    assert validations.pop(0) < min(validations.values())
    assert lines[-1]["steps"] == stopping_step(validations, 1) > EVERY
    assert "keeps the starting weights" in run.err
    for name in ["model.safetensors", "adapter/adapter_model.safetensors"]:
        kept, start = (cluster.folder / out / name for out in ("out", "start"))
        assert kept.read_bytes() == start.read_bytes()


@pytest.mark.parametrize("flags", [["--keep-best"], ["--patience", 2]], ids=["best", "patience"])
def test_both_flags_are_refused_without_validations_and_cannot_change(cluster, flags):
    cluster.start(*cluster.hptrain(*flags, "--val-samples", 0)).expect(2, f"{flags[0]} needs val")
    assert "--eval-every 0" in train(cluster, "out", *flags, "--eval-every", 0, status=2).err
    assert "too few for" in train(cluster, "out", *flags, "--steps", 2).err
    changes = {
        flags[0]: [],
        "--eval-every": [*flags, "--eval-every", 4],
        "the validation data": [*flags, "--val-samples", 5],
    }
    for name, changed in changes.items():
        assert re.search(f"cannot resume.*{name}", train(cluster, "out", *changed, status=1).err)


def test_a_dry_run_counts_the_best_weights_with_the_optimizer(cluster):
    [plain], [keeping] = cluster.dry_run(), cluster.dry_run("--keep-best")
    assert keeping["optimizer"] - plain["optimizer"] == pytest.approx(plain["weights"], rel=0.02)


# ---- Through faults ----


@pytest.fixture
def undisturbed(cluster):
    """What a run shows that stops early, alone and in one go; and the step at which it does."""
    train(cluster, "undisturbed", *CHOOSING)
    return shown(cluster.folder / "undisturbed"), metrics_of(cluster, "undisturbed")[-1]["steps"]


def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(cluster, undisturbed):
    command = overfit(cluster, "out", *CHOOSING, "--checkpoint-every", 4)
    for count, path in [(3, "out.jsonl"), (14, "out.jsonl"), (1, "model.safetensors")]:
        cluster.start(*command, **killed_at(count, path)).expect(-signal.SIGKILL)
    cluster.start(*command).expect(0)
    assert shown(cluster.folder / "out") == undisturbed[0]


# The mesh and its ZeRO; the step after which rank 0 dies, if not in the export; and what follows.
LOSSES = {
    "new leader": ("dp=2", 0, 14, "shrink"),
    "new leader with a folder of its own": ("dp=2", 0, 15, "apart"),
    "newcomer in a validation": ("dp=2", 0, 15, "replace"),
    "newcomer in the export": ("dp=2", 0, None, "replace"),
    "rollback to the start": ("dp=2", 1, 8, "shrink"),
    "rollback in a step": ("dp=2", 3, 17, "shrink"),
    "rollback in a validation": ("pp=2", 0, 18, "replace"),
    "rollback in the export": ("dp=2", 2, None, "shrink"),
}


@pytest.mark.parametrize(("mesh", "zero", "step", "then"), LOSSES.values(), ids=LOSSES)
def test_the_loss_of_the_leader_changes_nothing(cluster, undisturbed, mesh, zero, step, then):
    cluster.start_daemon()
    size = count_places(mesh)

    def start(rank, out="out", **variables):
        command = overfit(cluster, out, *CHOOSING, "--mesh", mesh, "--zero", zero)
        fewest = size if then == "replace" else 1
        return cluster.start_worker(
            rank, size, *command, HP_MIN_WORKERS=fewest, HP_THREADS=1, **variables
        )

    fault = killed_at(step, ".jsonl") if step else killed_at(1, "model.safetensors")
    leader = start(0, "lost" if then == "apart" else "out", **fault)
    others = [start(1)]
    leader.expect(-signal.SIGKILL)
    if then == "replace":
        wait_until(lambda: "the job waits" in others[0].err)
        others.append(start(0))
    log = "".join(worker.expect(0).err for worker in others)
    assert ("from the" in re.search("going on after.*", log)[0]) == (zero > 0 or "pp" in mesh)
    assert shown(cluster.folder / "out") == undisturbed[0]
    assert metrics_of(cluster, "out")[-1]["steps"] == undisturbed[1]


@pytest.mark.skipif(SANITIZED, reason="PoCL's compiler leaks")
def test_a_gpu_gets_its_latest_weights_back_when_an_export_is_cut_short(cluster, undisturbed):
    cluster.environment["HP_DEVICE"] = "opencl"
    loss = LOSSES["newcomer in the export"]
    test_the_loss_of_the_leader_changes_nothing(cluster, undisturbed, *loss)


def test_tensor_parallel_workers_export_the_weights_that_they_had_at_their_best(cluster):
    def run(out, *flags):
        cluster.launch(2, *overfit(cluster, out, "--mesh", "tp=2", *flags)).expect(0)
        return (cluster.folder / out / "model.safetensors").read_bytes()

    best = run("best", *CHOOSING)
    done = metrics_of(cluster, "best")[-1]
    assert done["best_step"] < done["steps"]
    assert best == run("plain", "--steps", int(done["best_step"]))
