"""Hugging Face folders, in and out."""

import json
import math
import struct

import pytest
from folders import (
    FAMILIES,
    FOLDERS,
    MIXED,
    change_json,
    change_weights,
    copy_of,
    evaluate,
    evaluation,
    expected_of,
)
from harness import SLOWED, count_places, keep_last_flags, read_metrics
from tensor_files import Stored, read_tensors, write_tensors

PROMPT = "The ferry left at dawn, and"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"


def unprefixed(text):
    return text.replace("[0] ", "")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_is_that_of_transformers(cluster, family):
    expected = expected_of(family)
    found = evaluate(cluster, FOLDERS / family)
    assert found["loss"] == pytest.approx(expected["loss"], abs=1e-5)
    assert found["perplexity"] == pytest.approx(math.exp(expected["loss"]), rel=1e-4)
    assert found["tokens"] == len(expected["tokens"]) - 1


@pytest.mark.parametrize(
    ("family", "mesh"), [("gpt2", "shard=2,tp=2"), ("llama3", "pp=2,tp=2"), ("qwen2", "shard=3")]
)
def test_each_rank_loads_its_slices_and_samples_from_its_cache(cluster, family, mesh):
    workers = count_places(mesh)
    run = cluster.launch(workers, *evaluation(FOLDERS / family, "--mesh", mesh)).expect(0)
    assert json.loads(unprefixed(run.out))["loss"] == pytest.approx(
        expected_of(family)["loss"], abs=1e-5
    )
    spread = cluster.launch(workers, *sampling(FOLDERS / family, "--mesh", mesh)).expect(0)
    assert unprefixed(spread.out) == cluster.start(*sampling(FOLDERS / family)).expect(0).out


def sampling(model, *flags):
    usual = ["--prompt", PROMPT, "--max-tokens", 12, "--temperature", 0]
    return ["hptrain", "sample", "--model", model, *keep_last_flags(*usual, *flags)]


def legible(text):
    return "".join(letter for letter in text if letter.isprintable() and letter not in "?\ufffd")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_likeliest_continuation_is_that_of_transformers(cluster, family):
    out = cluster.start(*sampling(FOLDERS / family)).expect(0).out
    assert out.startswith(PROMPT)
    assert legible(out[len(PROMPT) :]) == legible(expected_of(family)["sample"]) != ""


def test_a_prompt_with_the_begin_token_gets_no_second_one(cluster):
    def sample(prompt):
        command = sampling(FOLDERS / "llama3", "--prompt", prompt, "--max-tokens", 40)
        return cluster.start(*command).expect(0).out

    assert sample("<|begin|>The") == "<|begin|>" + sample("The")


def test_temperature_and_seed_vary_a_sample_and_a_top_k_of_one_does_not(cluster):
    def sample(*flags):
        return cluster.start(*sampling(FOLDERS / "llama3", *flags)).expect(0).out

    warm = ["--temperature", 2]
    assert sample(*warm, "--top-k", 1) == sample()
    assert sample(*warm) == sample(*warm)
    assert (
        len({sample(), sample(*warm), sample(*warm, "--seed", 1), sample(*warm, "--top-k", 3)}) == 4
    )


def test_a_sample_goes_on_past_the_models_positions_and_ends_at_the_end_token(cluster):
    model = copy_of(cluster, "llama3")
    assert len(cluster.start(*sampling(model, "--max-tokens", 200)).expect(0).out) > 150
    first = expected_of("llama3")["first_sampled"]
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": first}}))
    assert cluster.start(*sampling(model)).expect(0).out == PROMPT + "\n"


def test_names_may_lack_their_prefix_and_mask_buffers_are_no_weights(cluster):
    model = copy_of(cluster, "gpt2")
    stored = read_tensors(model / "model.safetensors")
    bare = {name.removeprefix("transformer."): tensor for name, tensor in stored.items()}
    bare["h.0.attn.bias"] = Stored("BOOL", [1, 1, 2, 2], b"\1\0\1\1")
    bare["h.0.attn.masked_bias"] = Stored.of([-1e4], [])
    bare["lm_head.weight"] = bare["wte.weight"]
    write_tensors(model / "model.safetensors", bare)
    run = cluster.start(*evaluation(model)).expect(0)
    assert json.loads(run.out) == evaluate(cluster, FOLDERS / "gpt2")
    assert "warning" not in run.err
    change_weights(model, lambda tensors: tensors.pop("h.0.attn.c_attn.bias"))
    cluster.start(*evaluation(model)).expect(1, "have no transformer.h.0.attn.c_attn.bias")


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (
            "transformer.ln_f.bias",
            Stored.of([0] * 9, [9]),
            "ln_f.bias is [9], but config.json makes it [8]",
        ),
        ("transformer.ln_f.bias", Stored("F8_E4M3", [8], bytes(8)), "ln_f.bias is F8_E4M3"),
        ("transformer.ln_f.bias", Stored("F32", [8], bytes(8)), "offsets of transformer.ln_f.bias"),
        ("lm_head.weight", Stored.of([0] * 3200, [400, 8]), "differ, but config.json ties them"),
    ],
)
def test_a_weight_that_does_not_fit_is_named(cluster, name, tensor, message):
    model = copy_of(cluster, "gpt2")
    change_weights(model, lambda tensors: tensors.update({name: tensor}))
    cluster.start(*evaluation(model)).expect(1, message)


def test_weights_that_the_config_has_no_use_for_are_named_in_a_warning(cluster):
    model = copy_of(cluster, "gpt2")
    change_json(model / "config.json", lambda config: config.update(n_layer=1))
    cluster.start(*evaluation(model)).expect(0, "leaves 12 of the tensors", "transformer.h.1.")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_git_lfs_pointer_is_named(cluster, name):
    model = copy_of(cluster, "gpt2")
    (model / name).write_text(LFS_POINTER)
    cluster.start(*evaluation(model)).expect(1, f"{name} is a Git LFS pointer")


def test_a_folder_that_is_incomplete_or_in_another_format_is_explained(cluster):
    model = copy_of(cluster, "llama3")
    first, *_, last = sorted(model.glob("model-*"))
    last.write_bytes(last.read_bytes()[:-1])
    cluster.start(*evaluation(model)).expect(1, last.name, "may have been cut short")
    last.unlink()
    cluster.start(*evaluation(model)).expect(1, f"{last.name}: No such file")
    (model / "model.safetensors.index.json").unlink()
    cluster.start(*evaluation(model)).expect(1, "nor its index")
    for shard in model.glob("model-*"):
        shard.unlink()
    for name in ("pytorch_model-00001-of-00002.bin", "consolidated.00.pth", "weights.safetensors"):
        (model / name).touch()
        cluster.start(*evaluation(model)).expect(1, f"has {name}")
        (model / name).unlink()
    change_json(model / "config.json", lambda config: config.update(is_causal=False))
    cluster.start(*evaluation(model)).expect(1, '"is_causal": false is not supported')
    change_json(
        model / "config.json", lambda config: config.update(quantization_config={}, is_causal=True)
    )
    cluster.start(*evaluation(model)).expect(1, "quantization_config is not supported")


def fine_tuning(cluster, model, *flags):
    common = ["--data", MIXED, "--seq-len", 24, "--val-samples", 8, "--lr", 0.01, "--steps", 6]
    return cluster.hptrain("--model", model, *common, "--out", cluster.folder / "out", *flags)


def validation_losses(cluster):
    return [line["val_loss"] for line in read_metrics(cluster.metrics) if "val_loss" in line]


@pytest.mark.parametrize(
    ("family", "mesh"), [("gpt2", "tp=2"), ("smollm", "pp=2"), ("llama3", "shard=2")]
)
def test_a_fine_tune_lowers_the_validation_loss_and_its_folder_has_that_loss(cluster, family, mesh):
    cluster.launch(
        2, *fine_tuning(cluster, FOLDERS / family, "--mesh", mesh, "--eval-every", 4)
    ).expect(0)
    before, _, after = validation_losses(cluster)
    out = cluster.folder / "out"
    assert after < before
    assert evaluate(cluster, FOLDERS / family, "--val-samples", 8)["loss"] == pytest.approx(
        before, abs=1e-5
    )
    assert evaluate(cluster, out, "--val-samples", 8)["loss"] == pytest.approx(after, abs=1e-5)
    original = json.loads((FOLDERS / family / "config.json").read_text())
    assert json.loads((out / "config.json").read_text()) == original | {"dtype": "float32"}
    generation = json.loads((FOLDERS / family / "generation_config.json").read_text())
    listed = generation | {"eos_token_id": [2, 0]}  # the end token that was trained, and its own
    assert json.loads((out / "generation_config.json").read_text()) == listed
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (out / name).read_bytes() == (FOLDERS / family / name).read_bytes()


@pytest.mark.parametrize(
    ("family", "dtype"), [("gpt2", "f32"), ("smollm", "bf16"), ("qwen2", "f16")]
)
def test_weights_that_did_not_move_come_out_as_they_went_in(cluster, family, dtype):
    flags = ["--lr", 0, "--steps", 1, "--out-dtype", dtype, "--mesh", "tp=2"]
    cluster.launch(2, *fine_tuning(cluster, FOLDERS / family, *flags)).expect(0)
    saved = read_tensors(cluster.folder / "out/model.safetensors")
    assert saved == read_tensors(FOLDERS / family / "model.safetensors")


def test_export_rounds_to_even(cluster):
    model = copy_of(cluster, "gpt2")
    halfway = Stored("F32", [8], struct.pack("<2I", 0x3F808000, 0x3F818000) * 4)
    change_weights(model, lambda tensors: tensors.update({"transformer.ln_f.bias": halfway}))
    cluster.start(
        *fine_tuning(cluster, model, "--lr", 0, "--steps", 1, "--out-dtype", "bf16")
    ).expect(0)
    saved = read_tensors(cluster.folder / "out/model.safetensors")["transformer.ln_f.bias"]
    assert saved.data == struct.pack("<2H", 0x3F80, 0x3F82) * 4


def low_rank_product(up, down, transposed):
    (rows, rank), columns = up.shape, down.shape[1]
    left, right = up.values, down.values
    places = [(row, column) for row in range(rows) for column in range(columns)]
    return [
        sum(left[row * rank + k] * right[k * columns + column] for k in range(rank))
        for row, column in (sorted(places, key=lambda place: place[::-1]) if transposed else places)
    ]


@pytest.mark.parametrize(("family", "layers"), [("gpt2", 8), ("qwen2", 14)])
def test_lora_changes_only_the_linear_layers_and_by_what_the_adapter_says(cluster, family, layers):
    cluster.launch(
        2, *fine_tuning(cluster, FOLDERS / family, "--lora", 3, "--lora-alpha", 12)
    ).expect(0)
    out = cluster.folder / "out"
    before, after = validation_losses(cluster)
    assert before == pytest.approx(evaluate(cluster, FOLDERS / family, "--val-samples", 8)["loss"])
    assert evaluate(cluster, out, "--val-samples", 8)["loss"] == pytest.approx(after, abs=1e-5)
    assert after < before
    settings = json.loads((out / "adapter/adapter_config.json").read_text())
    adapter = read_tensors(out / "adapter/adapter_model.safetensors")
    assert (settings["r"], settings["lora_alpha"]) == (3, 12)
    assert len(adapter) == 2 * len(settings["target_modules"]) == 2 * layers
    expected = {
        name: t.values for name, t in read_tensors(FOLDERS / family / "model.safetensors").items()
    }
    for layer in settings["target_modules"]:
        up, down = (adapter[f"base_model.model.{layer}.lora_{part}.weight"] for part in "BA")
        change = low_rank_product(up, down, settings["fan_in_fan_out"])
        name = f"{layer}.weight"
        expected[name] = [w + 4 * d for w, d in zip(expected[name], change, strict=True)]
    for name, merged in read_tensors(out / "model.safetensors").items():
        assert merged.values == pytest.approx(expected.pop(name), abs=1e-6)
    assert not expected


@pytest.mark.parametrize("family", ["gpt2"] if SLOWED else ["gpt2", "llama3"])
def test_lora_under_every_axis_follows_one_process(cluster, family):
    flags = ["--lora", 3, "--recompute", "full"]
    cluster.start(*fine_tuning(cluster, FOLDERS / family, *flags)).expect(0)
    spread = ["--mesh", "pp=2,shard=2,tp=2", "--out", cluster.folder / "spread"]
    cluster.launch(8, *fine_tuning(cluster, FOLDERS / family, *flags, *spread)).expect(0)
    _, alone, _, together = validation_losses(cluster)
    assert together == pytest.approx(alone, abs=1e-4)
    merged = evaluate(cluster, cluster.folder / "spread", "--val-samples", 8)
    assert merged["loss"] == pytest.approx(alone, abs=1e-4)


def test_out_never_overwrites_a_model_of_the_users(cluster):
    model, other = copy_of(cluster, "gpt2"), copy_of(cluster, "qwen2", "other")
    cluster.start(*fine_tuning(cluster, model, "--out", f"{model}/.")).expect(
        2, "is the folder of --model"
    )
    cluster.start(*fine_tuning(cluster, model, "--out", other)).expect(1, "name a new folder")
    assert {path.name for path in other.iterdir()} == {
        path.name for path in (FOLDERS / "qwen2").iterdir()
    }


def flip_last_bit(path):
    contents = bytearray(path.read_bytes())
    contents[-4] ^= 1
    path.write_bytes(contents)


@pytest.mark.parametrize(
    ("change", "flags", "named"),
    [
        (lambda model: flip_last_bit(model / "model.safetensors"), [], "--model's weights"),
        (lambda model: (model / "tokenizer_config.json").unlink(), [], "the tokenizer"),
        (lambda model: None, ["--lora", 2], "--lora"),
        (lambda model: None, ["--val-samples", 7], "--val-samples"),
    ],
)
def test_a_host_that_differs_is_refused_by_name_even_if_it_reads_only_a_shard(
    cluster, change, flags, named
):
    other = copy_of(cluster, "gpt2")
    change(other)
    cluster.start_daemon()
    workers = [
        cluster.start_worker(
            rank, 2, *fine_tuning(cluster, model, "--zero", 3, *more), HP_HOST=host
        )
        for rank, (host, model, more) in enumerate(
            [("a", FOLDERS / "gpt2", []), ("b", other, flags)]
        )
    ]
    for worker in workers:
        worker.expect(1, named)
