"""A folder means what it means to `transformers`, or is refused by name.

tests/parity/make_variant_goldens.py has recorded the expected values.
"""

import json
import shutil
import struct
import unicodedata

import pytest
from folders import (
    FOLDERS,
    change_json,
    change_weights,
    copy_of,
    evaluate,
    evaluation,
    set_keys,
    tokenize,
    widen_vocabulary,
)
from harness import count_places
from tensor_files import Stored, read_tensors

VARIANTS = FOLDERS.parent / "variants"
EXPECTED = json.loads((VARIANTS / "expected.json").read_text())
WORDS = "some words " * 20
EMBEDDING = "model.embed_tokens.weight"


def make_variant(cluster, variant):
    model = copy_of(cluster, variant["family"])
    for name, changes in variant["files"].items():
        set_keys(model / name, json.loads(changes["set"]))
        for key in changes["remove"]:
            change_json(model / name, lambda keys, key=key: keys.pop(key))
    return model


def write_data(cluster, text, name="data.txt"):
    path = cluster.folder / name
    path.write_bytes(text.encode())
    return path


def measuring(cluster, model, expected, *flags):
    data = write_data(cluster, EXPECTED["short_text"])
    inputs = ["--model", model, "--data", data, "--seq-len", expected["length"]]
    return ["hptrain", "eval", *inputs, "--json", *flags]


def expect_loss(run, expected):
    found = json.loads(run.expect(0).out.removeprefix("[0] "))
    assert found["loss"] == pytest.approx(expected["loss"], abs=1e-5)


def training(cluster, model, text, *flags):
    sizes = ["--seq-len", 8, "--val-samples", 0, "--steps", 1, "--warmup", 0]
    places = [
        "--model",
        model,
        "--data",
        write_data(cluster, text),
        "--out",
        cluster.folder / "out",
    ]
    return cluster.hptrain(*places, *sizes, *flags)


@pytest.mark.parametrize("name", EXPECTED["tokenizers"])
def test_the_ids_and_the_end_token_are_those_of_auto_tokenizer(cluster, name):
    variant = EXPECTED["tokenizers"][name]
    records = write_data(cluster, 2 * (json.dumps({"text": EXPECTED["text"]}) + "\n"), "two.jsonl")
    expected = [*variant["ids"], variant["end"], *variant["ids"]]
    assert tokenize(cluster, make_variant(cluster, variant), records)[: len(expected)] == expected


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_the_loss_is_that_of_transformers(cluster, name):
    variant = EXPECTED["models"][name]
    model = make_variant(cluster, variant)
    expect_loss(cluster.start(*measuring(cluster, model, variant)), variant)


def test_of_a_key_that_comes_twice_the_last_counts(cluster):
    model = copy_of(cluster, "gpt2")
    config = model / "config.json"
    config.write_text(config.read_text().replace("{", '{"n_layer": 7,', 1))
    assert evaluate(cluster, model) == evaluate(cluster, FOLDERS / "gpt2")


def test_a_null_count_of_kv_heads_is_the_count_of_heads(cluster):
    def measure(kv_heads):
        settings = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        heads = {"num_attention_heads": 2, "num_key_value_heads": kv_heads}
        return evaluate(cluster, cluster.model(model_type="qwen2", **settings, **heads))

    assert measure(None) == measure(2)


def test_a_token_past_the_vocabulary_is_named_when_the_data_has_it(cluster):
    model = make_variant(cluster, EXPECTED["models"]["a pad token past the vocabulary"])
    cluster.start(*training(cluster, model, "one <pad> two " * 20)).expect(
        1, "token <pad> is needed and has the id 400", "vocab_size is 400"
    )
    cluster.start("hptrain", "sample", "--model", model, "--max-tokens", 3).expect(0)


def with_adapter(cluster, family):
    return shutil.copytree(VARIANTS / family, copy_of(cluster, family), dirs_exist_ok=True)


@pytest.mark.parametrize("mesh", ["dp=1", "tp=2", "pp=2,shard=2"])
@pytest.mark.parametrize("family", EXPECTED["adapters"])
def test_an_adapter_beside_the_weights_is_applied(cluster, family, mesh):
    expected = EXPECTED["adapters"][family]
    command = measuring(cluster, with_adapter(cluster, family), expected, "--mesh", mesh)
    expect_loss(cluster.launch(count_places(mesh), *command), expected)


def test_an_export_has_the_sources_adapter_once_and_a_resume_needs_that_adapter(cluster):
    model, out = with_adapter(cluster, "gpt2"), cluster.folder / "out"
    command = training(cluster, model, WORDS, "--lr", 0)
    cluster.start(*command).expect(0)
    set_keys(model / "adapter_config.json", {"lora_alpha": 6})
    cluster.start(*command).expect(1, "--model's weights")
    expected = EXPECTED["adapters"]["gpt2"]
    expect_loss(cluster.start(*measuring(cluster, out, expected)), expected)


def test_an_adapter_names_no_base_that_peft_would_load_without_its_own_adapter(cluster):
    model, out = with_adapter(cluster, "gpt2"), cluster.folder / "out"
    cluster.start(*training(cluster, model, WORDS, "--lora", 2)).expect(0)
    settings = json.loads((out / "adapter/adapter_config.json").read_text())
    assert settings["base_model_name_or_path"] is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"peft_type": "IA3"}, 'peft_type is "IA3"'),
        ({"use_dora": True}, "use_dora is not supported"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save is not supported"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights pissa is not supported"),
        ({"r": 4}, "needs a floating lora_A [4, 8]"),
        ({"target_modules": ["c_attn"]}, "mlp.c_proj.lora_A.weight, which is no LoRA factor"),
    ],
)
def test_an_adapter_that_we_cannot_apply_is_refused_by_name(cluster, keys, message):
    model = with_adapter(cluster, "gpt2")
    set_keys(model / "adapter_config.json", keys)
    cluster.start(*evaluation(model)).expect(1, message)


def test_the_index_decides_which_shard_a_tensor_comes_from(cluster):
    model = copy_of(cluster, "llama3")
    places = json.loads((model / "model.safetensors.index.json").read_text())["weight_map"]
    stale = {"model.norm.weight": Stored.of([9] * 8, [8])}
    for shard in set(places.values()) - {places["model.norm.weight"]}:
        change_weights(model, lambda tensors: tensors.update(stale), shard)
    assert evaluate(cluster, model) == evaluate(cluster, FOLDERS / "llama3")
    change_weights(model, lambda own: own.pop("model.norm.weight"), places["model.norm.weight"])
    cluster.start(*evaluation(model)).expect(1, "no model.norm.weight where their index puts it")


def test_transformers_weights_names_the_file_and_an_export_drops_that(cluster):
    model, out = copy_of(cluster, "gpt2"), cluster.folder / "out"
    shutil.copy(model / "model.safetensors", model / "best.safetensors")
    stale = {"transformer.ln_f.bias": Stored.of([9] * 8, [8])}
    change_weights(model, lambda tensors: tensors.update(stale))
    set_keys(model / "config.json", {"transformers_weights": "best.safetensors"})
    cluster.start(*training(cluster, model, WORDS, "--lr", 0)).expect(0)
    assert evaluate(cluster, model) == evaluate(cluster, out) == evaluate(cluster, FOLDERS / "gpt2")


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("config.json", {"architectures": ["Qwen2ForSequenceClassification"]}, "has Qwen2ForSeq"),
        ("config.json", {"transformers_weights": "../a.safetensors"}, "transformers_weights of"),
        ("config.json", {"configuration_files": ["config.4.0.json"]}, "configuration_files is not"),
        ("config.json", {"per_layer_config": {"0": {"head_dim": 2}}}, "per_layer_config is not"),
        ("config.json", {"rope_parameters": {"full_attention": {}}}, "rope_parameters is not"),
        (
            "config.json",
            {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 4},
            "a sliding window",
        ),
        ("config.json", {"rms_norm_eps": float("nan")}, "rms_norm_eps must be a number from"),
        ("tokenizer_config.json", {"fast_tokenizer_files": ["a.json"]}, "fast_tokenizer_files is"),
        (
            "tokenizer_config.json",
            {"mask_token": {"content": "<m>", "single_word": True}},
            "single_word is",
        ),
    ],
)
def test_a_key_that_we_cannot_honour_is_refused_by_name(cluster, name, keys, message):
    model = copy_of(cluster, "qwen2")
    set_keys(model / name, keys)
    cluster.start(*evaluation(model)).expect(1, message)


def test_a_classifiers_head_is_not_dropped(cluster):
    model = copy_of(cluster, "gpt2")
    head = {"score.weight": Stored.of([1] * 16, [2, 8])}
    change_weights(model, lambda tensors: tensors.update(head))
    cluster.start(*evaluation(model)).expect(1, "score.weight, a classifier's head")


@pytest.mark.parametrize("name", ["generation_config.json", "config.json"])
def test_a_sample_stops_at_any_of_the_end_tokens(cluster, name):
    def sample(model, length):
        flags = ["--prompt", EXPECTED["short_text"], "--temperature", 0, "--max-tokens", length]
        return cluster.start("hptrain", "sample", "--model", model, *flags).expect(0).out

    expected, model = EXPECTED["generation"], copy_of(cluster, "llama3")
    (model / "generation_config.json").unlink()
    set_keys(model / name, {"eos_token_id": expected["ends"]})
    assert sample(model, 9) == sample(FOLDERS / "llama3", expected["written"])


@pytest.mark.parametrize("mesh", ["dp=1", "pp=2,tp=2", "shard=2"])
def test_the_embedding_of_pad_token_id_gets_no_gradient_as_in_pytorch(cluster, mesh):
    model, out = copy_of(cluster, "llama3"), cluster.folder / "out"
    set_keys(model / "config.json", {"pad_token_id": 1})
    flags = ["--weight-decay", 0, "--mesh", mesh]
    command = training(cluster, model, "<|im_start|><|im_end|>" * 40, *flags)
    cluster.launch(count_places(mesh), *command).expect(0)
    shards = [read_tensors(path) for path in model.glob("*.safetensors")]
    [before] = [tensors[EMBEDDING].values for tensors in shards if EMBEDDING in tensors]
    after = read_tensors(out / "model.safetensors")[EMBEDDING].values
    assert after[8:16] == before[8:16]
    assert after[16:24] != before[16:24]


def test_weights_that_were_left_behind_are_missed_unless_from_scratch(cluster):
    model = copy_of(cluster, "gpt2")
    (model / "model.safetensors").unlink()
    cluster.start(*training(cluster, model, WORDS)).expect(
        1, "has tokenizer.json", "--from-scratch"
    )
    random = evaluate(cluster, model, "--from-scratch")
    assert evaluate(cluster, FOLDERS / "gpt2", "--from-scratch") == random


def test_a_lone_config_starts_random_but_not_under_lora_unless_from_scratch(cluster):
    adapting = training(cluster, cluster.model(), WORDS, "--lora", 2)
    cluster.start(*adapting).expect(1, "needed for --lora", "--from-scratch")
    cluster.start(*adapting, "--from-scratch").expect(0)
    cluster.start("hptrain", "sample", "--model", cluster.model()).expect(0, "has no weights")


def test_a_tokenizer_that_was_left_behind_is_missed_unless_bytes(cluster):
    whole = copy_of(cluster, "gpt2")
    widen_vocabulary(whole, "transformer.wte.weight", 513)
    model = shutil.copytree(whole, cluster.folder / "part")
    (model / "tokenizer.json").unlink()
    cluster.start(*evaluation(model)).expect(1, "tokenizer_config.json but no tokenizer.json")
    (model / "tokenizer_config.json").unlink()
    cluster.start(*training(cluster, model, WORDS)).expect(1, "weights for 513 tokens", "--bytes")
    cluster.start(*training(cluster, whole, WORDS, "--lr", 0, "--bytes")).expect(0)
    assert evaluate(cluster, cluster.folder / "out") == evaluate(cluster, model, "--bytes")


def test_a_long_run_of_combining_marks_is_normalized_in_time(cluster):
    """With marks out of order, quadratic time would be minutes."""
    marks = "a" + "\u0301" * 200_000 + "\u0323" * 200_000
    normal = unicodedata.normalize("NFC", "a\u0323") + "\u0323" * 199_999 + "\u0301" * 200_000
    plain = copy_of(cluster, "qwen2")
    set_keys(plain / "tokenizer.json", {"normalizer": None})
    found = tokenize(cluster, FOLDERS / "qwen2", write_data(cluster, marks))
    assert found == tokenize(cluster, plain, write_data(cluster, normal))


@pytest.mark.parametrize(
    ("name", "value", "count", "message"),
    [
        ("config.json", "{},", 4_000_000, "the limit for such a file is 4.0 MiB"),
        ("config.json", "{},", 1_000_000, "1000001 objects; the limits are 4194304 and 262144"),
        ("tokenizer.json", "{},", 4_000_000, "the limits are"),
        ("tokenizer_config.json", "0,", 5_000_000, "the limits are"),
    ],
)
def test_a_json_file_past_a_limit_is_refused_with_that_limit(cluster, name, value, count, message):
    model = copy_of(cluster, "gpt2")
    (model / name).write_text('{"a": [' + value * count + "0]}")
    cluster.start(*evaluation(model)).expect(1, name, message)


def test_the_metadata_of_weights_may_hold_any_string(cluster):
    path = copy_of(cluster, "gpt2") / "model.safetensors"
    contents = path.read_bytes()
    end = 8 + struct.unpack("<Q", contents[:8])[0]
    header = json.loads(contents[8:end])
    header["__metadata__"] |= {"note": "a\0b", "a\0b": "\\u0000"}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + contents[end:])
    assert evaluate(cluster, path.parent) == evaluate(cluster, FOLDERS / "gpt2")
