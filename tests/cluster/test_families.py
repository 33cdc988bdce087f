"""Each family of models against `transformers`, whose results tests/parity/make_family_goldens.py
has stored. tests/parity/families.py tries every plan on each, and PEFT and llama.cpp."""

import json
import re
import sys
import zlib

import pytest
from folders import change_weights, evaluate, set_keys
from harness import BUILD, TEXT, read_metrics
from serving import Gguf
from tensor_files import read_tensors

sys.path.append(str(TEXT.parents[1]))
import family_models

GOLDENS = json.loads((TEXT.parent / "families.json").read_text())
NAMES = [name for name in GOLDENS if name != family_models.OWN]
EXAMPLE = BUILD / "examples/own_architecture"


def make_model(cluster, name, as_saved=False, **changes):
    """Its config.json is as `transformers` 5 has saved it, or sparse and in the older style."""
    config = GOLDENS[name]["config"] if as_saved else family_models.MODELS[name]
    folder = family_models.write_folder(cluster.folder / name, config)
    family_models.draw_weights(folder, GOLDENS[name]["shapes"])
    set_keys(folder / "config.json", changes)
    return folder


def training(cluster, model, *flags):
    return cluster.hptrain("--model", model, *family_models.TRAINING, *flags)


def expect_losses(cluster, name):
    losses = [line["loss"] for line in read_metrics(cluster.metrics) if "loss" in line]
    assert losses == pytest.approx(GOLDENS[name]["losses"], abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_ten_steps_have_the_losses_of_transformers_and_the_export_its_names(cluster, name):
    cluster.start(*training(cluster, make_model(cluster, name), "--out", "out")).expect(0)
    expect_losses(cluster, name)
    saved = read_tensors(cluster.folder / "out/model.safetensors")
    shapes = {re.sub(r"(?<=model\.layers\.)\d+", "{}", own): t.shape for own, t in saved.items()}
    assert shapes == GOLDENS[name]["shapes"]


@pytest.mark.parametrize(
    ("name", "plan"),
    [
        ("gemma3", "--mesh tp=2"),
        ("phi3", "--mesh tp=2 --recompute full"),
        ("olmo2", "--mesh tp=2"),
        ("gemma2", "--mesh tp=2"),
        ("gemma3-multimodal", "--mesh pp=2"),
        ("granite", "--zero 3"),
    ],
)
def test_a_plan_has_those_losses_too(cluster, name, plan):
    model = make_model(cluster, name, as_saved=True)
    cluster.launch(2, *training(cluster, model, *plan.split())).expect(0)
    expect_losses(cluster, name)


@pytest.mark.parametrize("name", NAMES)
def test_greedy_answers_from_the_cache_are_those_of_transformers(cluster, name):
    turns = cluster.folder / "turns"
    turns.write_text("\n".join(family_models.TURNS))
    flags = ["--json", "--temperature", 0, "--max-tokens", family_models.MOST_TOKENS]
    model = make_model(cluster, name, as_saved=True)
    with turns.open() as stdin:
        run = cluster.start("hptrain", "chat", "--model", model, *flags, options={"stdin": stdin})
    answers = [json.loads(line)["ids"] for line in run.expect(0).out.splitlines()]
    assert answers == GOLDENS[name]["answers"]


def test_a_divided_cache_follows_longrope_past_its_original_length(cluster):
    flags = ["--model", make_model(cluster, "phi3"), "--temperature", 0, "--max-tokens", 32]
    alone = cluster.start("hptrain", "sample", *flags).expect(0).out
    divided = cluster.launch(4, "hptrain", "sample", *flags, "--mesh", "pp=2,tp=2").expect(0).out
    assert divided.replace("[0] ", "") == alone


@pytest.mark.parametrize("excess", [0, 1])
def test_the_last_token_of_a_record_counts_for_longrope(cluster, excess):
    """A model that has the right factors as both sets gives the expected loss."""
    records = cluster.folder / "records.jsonl"
    records.write_text(json.dumps({"prompt": "Hello there, and", "completion": " then again"}))
    model = make_model(cluster, "phi3")
    measuring = ["hptrain", "eval", "--model", model, "--data", records, "--json"]
    tokens = int(re.search(r"(\d+) tokens", cluster.start(*measuring).expect(0).err)[1])

    def measure(**factors):
        scaling = family_models.LONGROPE | factors
        keys = {"original_max_position_embeddings": tokens - excess, "rope_scaling": scaling}
        set_keys(model / "config.json", keys)
        return json.loads(cluster.start(*measuring).expect(0).out)["loss"]

    as_short = measure(long_factor=family_models.LONGROPE["short_factor"])
    as_long = measure(short_factor=family_models.LONGROPE["long_factor"])
    assert as_short != as_long
    assert measure() == (as_long if excess else as_short)


def test_a_multimodal_model_has_pefts_names_and_keeps_its_other_parts(cluster):
    model = make_model(cluster, "gemma3-multimodal")
    flags = ["--lora", 2, "--lora-targets", "5.self_attn.q_proj", "--out", "out", "--steps", 2]
    assert "warning" not in cluster.start(*training(cluster, model, *flags)).expect(0).err
    out = cluster.folder / "out"
    layer = "base_model.model.model.language_model.layers.5.self_attn.q_proj"
    adapter = read_tensors(out / "adapter/adapter_model.safetensors")
    assert set(adapter) == {f"{layer}.lora_A.weight", f"{layer}.lora_B.weight"}
    before, after = (read_tensors(each / "model.safetensors") for each in (model, out))
    changed = [name for name, tensor in before.items() if after[name] != tensor]
    assert changed == ["language_model.model.layers.5.self_attn.q_proj.weight"]

    def rename(tensors):
        for name in [name for name in tensors if name.startswith("language_model.model.")]:
            tensors["model." + name.replace(".model.", ".")] = tensors.pop(name)

    loss = evaluate(cluster, model)
    change_weights(model, rename)
    assert evaluate(cluster, model) == loss


def start_export(cluster, model):
    return cluster.start("hptrain", "export", "--model", model, "--gguf", "m.gguf")


YARN_KEYS = {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 64}
GGUF_KEYS = {
    "qwen3": YARN_KEYS | {"rope.scaling.factor": 4, "attention.key_length": 16},
    "mistral": {"context_length": 30, "rope.scaling.attn_factor": pytest.approx(1.194464)},
    "gemma2": {"attn_logit_softcapping": 2, "final_logit_softcapping": 30},
    "gemma3": {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": 50},
    "gemma3-multimodal": {"attention.sliding_window": 6, "rope.freq_base": 200},
    "phi3": {"rope.dimension_count": 6, "rope.scaling.original_context_length": 26},
    "smollm3": {"rope.freq_base": 2e6},
    "olmo2": {"attention.layer_norm_rms_epsilon": pytest.approx(1e-5)},
    "granite": {"embedding_scale": 3, "attention.scale": 0.125, "logit_scale": 2},
}
WARNINGS = {"mistral": ["context is the window's 30 tokens"], "phi3": ["give it -c 26 or less"]}


@pytest.mark.parametrize("name", GGUF_KEYS)
def test_a_gguf_file_has_the_tensors_of_the_gguf_package_and_the_settings(cluster, name):
    golden = GOLDENS[name]
    start_export(cluster, make_model(cluster, name)).expect(0, *WARNINGS.get(name, []))
    file = Gguf(cluster.folder / "m.gguf")
    assert {
        own: f"{zlib.crc32(tensor.data):08x}"
        for own, tensor in file.tensors.items()
        if not re.match(r"blk\.[1-9]|rope_", own)
    } == golden["tensors"]
    assert file.keys["general.architecture"] == golden["architecture"]
    keys = file.under(golden["architecture"] + ".")
    assert {key: keys[key] for key in GGUF_KEYS[name]} == GGUF_KEYS[name]


def test_a_gemma_with_only_sliding_layers_has_their_rope_and_their_window_as_its_context(cluster):
    start_export(cluster, make_model(cluster, "gemma3", sliding_window_pattern=6)).expect(0)
    keys = Gguf(cluster.folder / "m.gguf").under("gemma3.")
    assert (keys["context_length"], keys["rope.freq_base"]) == (6, 50)
    assert not {"attention.sliding_window", "rope.scaling.type"} & keys.keys()


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("qwen3-sliding", {}, "has attention_bias"),
        ("smollm3", {"no_rope_layer_interval": 2}, "has no_rope_layers other than"),
        ("gemma2", {"layer_types": ["full_attention", "sliding_attention"]}, "has layer_types"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(cluster, name, changes, named):
    start_export(cluster, make_model(cluster, name, **changes)).expect(1, named)
    assert not list(cluster.folder.glob("m.gguf*"))


def test_a_run_does_not_resume_with_a_window_that_it_did_not_have(cluster):
    model = cluster.model("qwen2", **family_models.SIZES, model_type="qwen2")
    command = cluster.hptrain("--model", model, "--seq-len", 8, "--out", "out")
    cluster.start(*command, "--steps", 1).expect(0)
    window = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}
    set_keys(model / "config.json", window)
    cluster.start(*command, "--steps", 2).expect(1, "sliding_window in config.json has changed")


@pytest.mark.parametrize("workers", [1, 2])
def test_the_example_registers_an_architecture_with_the_losses_of_transformers(cluster, workers):
    model = make_model(cluster, family_models.OWN, as_saved=workers == 2)
    run = cluster.launch(workers, EXAMPLE, model, family_models.TEXT, "out").expect(0)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run.out)]
    assert losses == pytest.approx(GOLDENS[family_models.OWN]["losses"], abs=1e-4)
    saved = read_tensors(cluster.folder / "out/model.safetensors")
    assert saved.keys() == read_tensors(model / "model.safetensors").keys()
