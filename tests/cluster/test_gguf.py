"""hptrain export --gguf, read back without llama.cpp; tests/parity/llama_cpp.py runs that."""

import json
import math
import signal
import struct
import zlib

import numpy as np
import pytest
from folders import MIXED, change_json, change_weights, set_keys
from harness import ENDLESS, read_metrics
from serving import GOLDENS, Gguf, make_model
from tensor_files import Stored

NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5
END_OF_TEXT, END_OF_TURN, BEGIN = 0, 2, 3


def start_export(cluster, model, *flags, name="out/m.gguf"):
    return cluster.start("hptrain", "export", "--model", model, "--gguf", name, *flags)


def export(cluster, model, *flags, name="out/m.gguf"):
    start_export(cluster, model, *flags, name=name).expect(0)
    return Gguf(cluster.folder / name)


def set_template(model, template):
    set_keys(model / "tokenizer_config.json", {"chat_template": template})


@pytest.mark.parametrize("name", GOLDENS)
def test_tensors_have_the_names_and_blocks_of_the_gguf_package(cluster, name):
    golden = GOLDENS[name]
    file = export(cluster, make_model(cluster, name), "--quantize", golden["quantize"])
    factors = file.tensors.pop("rope_freqs.weight", None)
    assert {
        name: f"{each.type} {each.shape} {zlib.crc32(each.data):08x}"
        for name, each in file.tensors.items()
    } == golden["tensors"]
    found = np.frombuffer(factors.data if factors else b"", np.float32).tolist()
    assert found == pytest.approx(golden.get("rope_factors", []), rel=1e-6)
    assert file.keys["general.architecture"] == golden["architecture"]
    assert file.keys["general.file_type"] == {"f16": 1, "q4_0": 2, "q8_0": 7}[golden["quantize"]]
    pre = {"llama3": "llama-bpe", "llama": "smollm", "qwen2": "qwen2", "gpt2": "gpt-2"}
    assert file.keys["tokenizer.ggml.pre"] == pre[name.partition("-")[0]]


def test_settings_are_under_llama_cpps_keys(cluster):
    assert export(cluster, make_model(cluster, "llama-biased")).under("llama.") == {
        "vocab_size": 400,
        "context_length": 256,
        "embedding_length": 32,
        "feed_forward_length": 40,
        "block_count": 2,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 16,
        "attention.value_length": 16,
        "attention.layer_norm_rms_epsilon": pytest.approx(1e-5),
        "rope.dimension_count": 16,
        "rope.freq_base": 500,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 4,
    }


def test_the_tokenizer_has_its_tokens_merges_template_and_stops(cluster):
    model = make_model(cluster)
    added = {"397": {"content": "<é x>", "special": False}}
    set_keys(model / "tokenizer_config.json", {"added_tokens_decoder": added})
    set_keys(model / "generation_config.json", {"eos_token_id": [BEGIN, END_OF_TEXT, 400]})
    bpe = json.loads((model / "tokenizer.json").read_text())["model"]
    file = export(cluster, model)
    assert file.under("tokenizer.ggml.") == {
        "model": "gpt2",
        "pre": "llama-bpe",
        "tokens": [*sorted(bpe["vocab"], key=bpe["vocab"].get), "<é x>", "[PAD398]", "[PAD399]"],
        "token_type": [CONTROL] * 4 + [NORMAL] * 393 + [USER_DEFINED, UNUSED, UNUSED],
        "merges": [each if isinstance(each, str) else " ".join(each) for each in bpe["merges"]],
        "bos_token_id": BEGIN,
        "add_bos_token": True,
        "add_eos_token": False,
        "eos_token_id": END_OF_TEXT,
        "eot_token_id": END_OF_TURN,
        "eom_token_id": BEGIN,
        "eos_token_ids": [END_OF_TEXT, END_OF_TURN, BEGIN],
    }
    template = json.loads((model / "tokenizer_config.json").read_text())["chat_template"]
    assert file.keys["tokenizer.chat_template"] == template


def test_the_begin_token_is_added_only_where_training_had_it(cluster):
    model = make_model(cluster)
    set_template(model, "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}")
    assert not export(cluster, model).keys["tokenizer.ggml.add_bos_token"]
    set_template(model, None)
    file = export(cluster, model)
    assert file.keys["tokenizer.ggml.add_bos_token"]
    assert "tokenizer.chat_template" not in file.keys
    assert "TEMPLATE" not in (cluster.folder / "out/Modelfile").read_text()


def test_a_model_of_bytes_has_a_token_for_each(cluster):
    cluster.start(*cluster.hptrain("--steps", 1, "--out", "bytes")).expect(0)
    keys = export(cluster, "bytes").under("tokenizer.ggml.")
    assert [keys["tokens"][byte] for byte in b"\0\n A\xff"] == ["Ā", "Ċ", "Ġ", "A", "ÿ"]
    assert (len(set(keys["tokens"])), keys["merges"], keys["eos_token_id"]) == (256, [], 0)


def split_digits_in_pairs(tokenizer):
    pattern = tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    pattern["Regex"] = pattern["Regex"].replace(r"\p{N}|", r"\p{N}{1,2}|")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (split_digits_in_pairs, r"\p{N}{1,2}"),
        (lambda tokenizer: tokenizer["model"].update(ignore_merges=True), "sets ignore_merges"),
    ],
)
def test_a_tokenizer_that_llama_cpp_lacks_is_refused_by_name(cluster, change, message):
    model = make_model(cluster, "qwen2")
    change_json(model / "tokenizer.json", change)
    start_export(cluster, model).expect(1, "llama.cpp would give other tokens", message)
    assert list((cluster.folder / "out").iterdir()) == []


@pytest.mark.parametrize("value", [math.nan, 1e5])
def test_a_failed_export_leaves_the_earlier_file_whole(cluster, value):
    model, name = make_model(cluster), "model.layers.1.mlp.up_proj.weight"
    export(cluster, model)
    before = {path: path.read_bytes() for path in (cluster.folder / "out").iterdir()}

    def spoil(tensors):
        tensors[name].data = tensors[name].data[:-4] + struct.pack("<f", value)

    change_weights(model, spoil)
    start_export(cluster, model).expect(1, f"{name} has the value {value:g}")
    assert {path: path.read_bytes() for path in (cluster.folder / "out").iterdir()} == before


def test_no_other_kind_of_file_is_replaced(cluster):
    model = make_model(cluster)
    for name in [model / "model.safetensors", model]:
        start_export(cluster, model, name=name).expect(1, "exists and is no GGUF file")
    start_export(cluster, model, name="a\nb.gguf").expect(2, "--gguf")
    start_export(cluster, model, "--quantize", "q5").expect(2, "f16, q8_0 or q4_0")
    start_export(cluster, cluster.model()).expect(1, "has no weights to export")


def test_a_head_that_differs_from_its_tied_embedding_is_refused(cluster):
    model = make_model(cluster, "llama-biased")
    head = {"lm_head.weight": Stored.of([0] * 400 * 32, [400, 32])}
    change_weights(model, lambda tensors: tensors.update(head))
    start_export(cluster, model).expect(1, "differ, but config.json ties them")


@pytest.mark.parametrize(("name", "flags"), [("llama3", []), ("gpt2", ["--lora", 2])])
def test_a_stopped_run_and_an_adapter_export_as_the_finished_model(cluster, name, flags):
    model = make_model(cluster, name)
    usual = ["--model", model, "--data", MIXED, "--seq-len", 8, "--schedule", "constant", *flags]
    run = cluster.start(*cluster.hptrain(*usual, "--lr", 0.01, *ENDLESS, "--out", "stopped"))
    cluster.await_more_steps()
    run.signal(signal.SIGTERM)
    run.expect(3)
    stopped = export(cluster, "stopped")
    merging = ["hptrain", "export", "--model", "stopped", "--out", "merged"]
    cluster.start(*merging).expect(0)
    cluster.start(*merging).expect(1, "exists and is no empty folder")
    assert export(cluster, "merged").tensors == stopped.tensors
    steps = max(line.get("step", 0) for line in read_metrics(cluster.metrics))
    resumed = cluster.hptrain(*usual, "--lr", 0.01, "--steps", steps, "--out", "stopped")
    cluster.start(*resumed).expect(0)
    assert export(cluster, "stopped").tensors == stopped.tensors
    assert export(cluster, model).tensors != stopped.tensors
    for name, tensor in export(cluster, "stopped/adapter").tensors.items() if flags else []:
        dtype = {"F16": np.float16, "F32": np.float32}[tensor.type]
        merged = np.frombuffer(stopped.tensors[name].data, dtype)
        assert np.allclose(np.frombuffer(tensor.data, dtype), merged, rtol=1e-3, atol=1e-6)


def test_the_modelfile_has_the_templates_texts_and_the_stop(cluster):
    export(cluster, make_model(cluster), name="my {model}.gguf")
    assert (cluster.folder / "Modelfile").read_text().splitlines()[1:] == [
        'FROM "./my {model}.gguf"',
        r'TEMPLATE """{{ if .System }}{{ "<|im_start|>system\n" }}{{ .System }}'
        r'{{ "<|im_end|>\n<|im_start|>user\n" }}',
        r'{{- else }}{{ "<|im_start|>user\n" }}{{ end }}',
        '{{- $last := "" }}',
        '{{- range .Messages }}{{ if ne .Role "system" }}',
        r'{{- if eq .Role "assistant" }}{{ "<|im_end|>\n<|im_start|>assistant\n" }}',
        r'{{- else if $last }}{{ "<|im_end|>\n<|im_start|>user\n" }}{{ end }}',
        "{{- .Content }}{{ $last = .Role }}",
        "{{- end }}{{ end }}",
        r'{{- if ne $last "assistant" }}{{ "<|im_end|>\n<|im_start|>assistant\n" }}{{ end }}"""',
        'PARAMETER stop "<|im_end|>"',
        "PARAMETER repeat_penalty 1",
    ]


def test_a_templates_text_stays_text_in_the_modelfile(cluster):
    model, modelfile = make_model(cluster), cluster.folder / "out/Modelfile"
    turns = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    set_template(model, '{% raw %}"""\nSYSTEM {{ é\\{% endraw %}' + turns)
    export(cluster, model)
    assert r'{{ "\x22\x22\x22\nSYSTEM {{ \xc3\xa9\x5c" }}' in modelfile.read_text()
    assert modelfile.read_text().count('"""') == 2
    set_template(model, turns.replace("{{ m.content }}", "{{ loop.index }}{{ m.content }}"))
    start_export(cluster, model).expect(0, "add a TEMPLATE to the Modelfile yourself")
    assert "TEMPLATE" not in modelfile.read_text()


def test_only_an_unedited_modelfile_of_the_same_gguf_is_replaced(cluster):
    model, out = make_model(cluster), cluster.folder / "out"
    for name in ["m", "m", "other"]:
        export(cluster, model, name=f"out/{name}.gguf")
    names = {"Modelfile", "m.gguf", "other.gguf", "other.gguf.Modelfile"}
    assert {path.name for path in out.iterdir()} == names
    edited = (out / "Modelfile").read_text() + "SYSTEM Mine\n"
    (out / "Modelfile").write_text(edited)
    export(cluster, model)
    assert 'FROM "./m.gguf"' in (out / "m.gguf.Modelfile").read_text()
    (out / "m.gguf.Modelfile").write_text("FROM mine")
    start_export(cluster, model).expect(0, "no Modelfile is written")
    assert (out / "Modelfile").read_text() == edited
    assert (out / "m.gguf.Modelfile").read_text() == "FROM mine"
