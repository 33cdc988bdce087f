#!/usr/bin/env python3
"""Checks each family of models against `transformers`, PEFT and llama.cpp.

    PYTHON_WITH_PEFT tests/parity/families.py [--build DIR] [--llama-server PROGRAM] [MODEL...]

A model is a name in family_models.py or below. It must have the logits of `transformers`, and its
losses and weights after ten AdamW steps under each plan. PEFT must load its adapter, and llama.cpp
must give its greedy tokens. Any other name is that of a real model on the hub, of which the logits
and the greedy tokens are checked.
"""

import argparse
import ctypes
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch
from family_models import (
    BIASED,
    GEMMA,
    LENGTH,
    LONGROPE,
    MODELS,
    MOST_TOKENS,
    OWN,
    OWN_YARN,
    SIZES,
    TRAINING,
    YARN,
    Config,
)
from huggingface_hub import snapshot_download
from llama_cpp import FAILURES, ask, expect, find_free_port, run, serve
from make_family_goldens import SAMPLES, TOKENS, load, train, write_model
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoConfig

TOLERANCE, FLOAT16_TOLERANCE = 1e-4, 0.1
VOCABULARY = SIZES["vocab_size"]
PROMPT = "The ferry left at dawn, and by noon the 42 passengers had"
PLANS = ["--mesh tp=2", "--mesh pp=2", "--zero 3"]
HP_FLOAT32, HP_INT64 = 1, 6
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
FOUR_PAIRS = {"short_factor": [1, 1.5, 2, 3], "long_factor": [1, 3, 8, 9], "factor": 3.0}

# Settings that the committed goldens do not have.
MORE: dict[str, Config] = {
    "llama-longrope": SIZES
    | {"model_type": "llama"}
    | {"rope_scaling": LONGROPE | FOUR_PAIRS | {"original_max_position_embeddings": 64}},
    "llama-gelu": SIZES | {"model_type": "llama", "hidden_act": "gelu", "rope_scaling": OWN_YARN},
    "qwen2-yarn": SIZES | {"model_type": "qwen2", "rope_scaling": YARN | {"attention_factor": 1.5}},
    "qwen2-sliding": SIZES | ALTERNATING | {"model_type": "qwen2", "use_sliding_window": True},
    "mistral-full": SIZES | {"model_type": "mistral", "sliding_window": None},
    "ministral": SIZES | ALTERNATING | {"model_type": "mistral", "head_dim": 4},
    "gemma2-uncapped": GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": None, "final_logit_softcapping": None}
    | {"rope_scaling": YARN, "layer_types": ["sliding_attention"] * 2, "sliding_window": 40},
    "gemma2-full": GEMMA | {"model_type": "gemma2", "layer_types": ["full_attention"] * 2},
    "gemma3-full": MODELS["gemma3"] | {"sliding_window_pattern": 1},
    "gemma3-sliding": MODELS["gemma3"] | {"sliding_window_pattern": 6, "sliding_window": 40},
    "gemma2-biased": GEMMA | BIASED | {"model_type": "gemma2", "tie_word_embeddings": False},
    "gemma3-yarn": GEMMA
    | {"model_type": "gemma3_text", "rope_scaling": YARN | {"rope_type": "yarn"}}
    | ALTERNATING
    | {"sliding_window": 256, "attn_logit_softcapping": 1.0},
    "phi3-sliding": SIZES
    | {"model_type": "phi3", "num_key_value_heads": 4, "sliding_window": 40, "pad_token_id": 8},
    "phi3-short": MODELS["phi3"]
    | {"original_max_position_embeddings": 256, "max_position_embeddings": 1024},
    "phi3-lone-head": SIZES
    | {"model_type": "phi3", "num_key_value_heads": 1, "pad_token_id": None}
    | {"tie_word_embeddings": True},
    "smollm3-sliding": SIZES
    | BIASED
    | {"model_type": "smollm3", "no_rope_layer_interval": 2, "mlp_bias": True, "pad_token_id": 1}
    | {"use_sliding_window": True, "sliding_window": 7},
    "smollm3-all-rope": SIZES
    | BIASED
    | {"model_type": "smollm3", "no_rope_layers": [1, 1], "pad_token_id": 1},
    "olmo2-yarn": SIZES | {"model_type": "olmo2", "rope_scaling": YARN, "num_key_value_heads": 4},
    "granite-plain": SIZES | {"model_type": "granite", "head_dim": 4, "rope_scaling": OWN_YARN},
}
# Of these, llama.cpp cannot compute the setting that is named.
REFUSED = {
    "qwen3-sliding": "attention_bias",
    "llama-gelu": "hidden_act",
    "gemma2-biased": "attention_bias",
    "smollm3-sliding": "attention_bias",
}


def open_library(build: Path) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """The C API, and a new context."""
    library, c = ctypes.CDLL(str(build / "lib/libhpclient.so")), ctypes.c_void_p()
    library.hp_tensor_from.restype = library.hp_call.restype = ctypes.c_void_p
    library.hp_error.restype = ctypes.c_char_p
    library.hp_ctx_create(None, ctypes.byref(c))
    return library, c


def compute_logits(build: Path, folder: Path, ids: list[int], vocabulary: int) -> torch.Tensor:
    library, c = open_library(build)
    model, size = ctypes.c_void_p(), ctypes.c_int64
    library.hp_ctx_set_grad_enabled(c, False)
    library.hp_model_create(c, bytes(folder), None, ctypes.byref(model))
    values, shape = (size * len(ids))(*ids), (size * 2)(1, len(ids))
    tokens = ctypes.c_void_p(library.hp_tensor_from(c, values, HP_INT64, shape, size(2)))
    found = ctypes.c_void_p(library.hp_call(c, model, None, tokens))
    logits = torch.empty(len(ids), vocabulary)
    place = ctypes.c_void_p(logits.data_ptr())
    if library.hp_tensor_read(c, found, place, HP_FLOAT32, size(logits.numel())) != 0:
        raise SystemExit(library.hp_error(c).decode())
    library.hp_ctx_destroy(c)
    return logits


def expect_close(found: torch.Tensor, wanted: torch.Tensor, what: str) -> None:
    error = (found - wanted).abs().max().item()
    expect(error < TOLERANCE, f"{what} within {error:.1e}")


def check_logits(build: Path, folder: Path, model: Any) -> None:
    for length in (20, 100):
        wanted = model(TOKENS[None, :length]).logits[0]
        found = compute_logits(build, folder, TOKENS[:length].tolist(), wanted.shape[1])
        expect_close(found, wanted, f"the logits of {length} tokens")


def check_shards(build: Path, folder: Path) -> None:
    """The folder as `transformers` saves it in several files."""
    model, saved = load(folder), folder.with_name("shards")
    model.save_pretrained(saved, max_shard_size="40KB")
    with torch.no_grad():
        wanted = model(TOKENS[None, :LENGTH]).logits[0]
    found = compute_logits(build, saved, TOKENS[:LENGTH].tolist(), VOCABULARY)
    expect_close(found, wanted, "the logits from shards")


def read_settings(build: Path, folder: Path) -> Config:
    """Those of a checkpoint, from the fields of hp_model_info and hp_model_options."""
    library, c = open_library(build)
    info = (ctypes.c_int64 * 8)(64)
    options = (ctypes.c_int64 * 2)(16, ctypes.addressof(info))
    library.hp_init_on_device_begin(c, b"meta", True)
    if library.hp_model_create(c, bytes(folder), options, ctypes.byref(ctypes.c_void_p())) != 0:
        raise SystemExit(library.hp_error(c).decode())
    settings: Config = json.loads(ctypes.string_at(info[7]))
    library.hp_ctx_destroy(c)
    return settings


def check_defaults(build: Path, model_type: str, folder: Path) -> None:
    """Of a config.json that has only the model_type, and of that with the defaults written out."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    sparse = read_settings(build, folder)
    AutoConfig.from_pretrained(folder).to_json_file(folder / "config.json", use_diff=False)
    expect(sparse == read_settings(build, folder), f"the {len(sparse)} defaults of {model_type}")


def run_training(build: Path, folder: Path, out: Path, flags: str) -> torch.Tensor:
    """Gives the losses. With a plan it takes two workers."""
    metrics = out.with_suffix(".jsonl")
    launcher = [build / "bin/hpctl", "run", "-n", 2, "--"] if flags else []
    places = ["--model", folder, "--out", out, "--metrics", metrics]
    run(*launcher, build / "bin/hptrain", *places, *TRAINING, *flags.split())
    lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    return torch.tensor([line["loss"] for line in lines if "loss" in line])


def check_training(build: Path, folder: Path) -> None:
    """The exports are compared by their losses, as Adam makes whole steps of the rounding errors in
    a gradient that should be 0."""
    model = load(folder)
    wanted = torch.tensor(train(model))
    for number, plan in enumerate(["", *PLANS]):
        out = folder.with_name(f"out{number}")
        expect_close(run_training(build, folder, out, plan), wanted, f"ten losses {plan}")
        with torch.no_grad():
            found, trained = (each(SAMPLES, labels=SAMPLES).loss for each in (load(out), model))
        expect_close(found, trained, "  the loss of the export")


def check_adapter(build: Path, folder: Path) -> None:
    out = folder.with_name("lora")
    run_training(build, folder, out, "--lora 2 --mesh tp=2")
    adapted = PeftModel.from_pretrained(load(folder), out / "adapter")
    with torch.no_grad():
        found, merged, base = (
            each(SAMPLES[:1]).logits for each in (adapted, load(out), load(folder))
        )
    expect_close(found, merged, "PEFT's logits and the merged model's")
    expect(bool((merged - base).abs().max() > 100 * TOLERANCE), "  which are not the base's")


def export(build: Path, folder: Path, file: Path) -> subprocess.CompletedProcess[str]:
    command = [str(build / "bin/hptrain"), "export", "--model", str(folder), "--gguf", str(file)]
    return subprocess.run(command, capture_output=True, text=True)


def complete(server: str, file: Path, prompts: list[list[int]], banned: list[int]) -> list[Any]:
    """llama.cpp's greedy tokens after each prompt, each with the likeliest beside it."""
    port = find_free_port()
    flags = f"--host 127.0.0.1 --port {port} -c 256 -np 1 -t 1 -fa off -ctk f32 -ctv f32"
    how = {"n_predict": MOST_TOKENS, "temperature": 0, "n_probs": 3, "cache_prompt": False}
    bias = [[token, False] for token in banned]
    with serve([server, "-m", file, *flags.split()], port, "/health"):
        replies = [ask(port, "/completion", prompt=ids, logit_bias=bias, **how) for ids in prompts]
    return [reply["completion_probabilities"] for reply in replies]


def check_completion(model: Any, prompt: list[int], drawn: Any, banned: list[int]) -> None:
    """Float16 weights may choose the other of two tokens that are all but tied."""
    ids = [each["id"] for each in drawn]
    with torch.no_grad():
        logits = model(torch.tensor([prompt + ids[:-1]])).logits[0, len(prompt) - 1 :]
    wanted = logits.log_softmax(1)
    error = max(
        abs(top["logprob"] - row[top["id"]].item())
        for each, row in zip(drawn, wanted, strict=True)
        for top in each["top_logprobs"]
    )
    wanted[:, banned] = -torch.inf
    behind = wanted.amax(1) - wanted[range(len(ids)), ids]
    holds = len(ids) == MOST_TOKENS and max(error, behind.max().item()) < FLOAT16_TOLERANCE
    same = f"{int((behind == 0).sum())} of {len(ids)} greedy tokens"
    expect(holds, f"llama.cpp has {same}, and log-probabilities within {error:.1e}")


def check_gguf(options: argparse.Namespace, folder: Path, refusal: str | None) -> None:
    """Only letters are drawn, as llama-server fails on broken UTF-8."""
    file = folder.with_name("model.gguf")
    done = export(options.build, folder, file)
    if refusal or done.returncode != 0:
        expect(refusal is not None and refusal in done.stderr, f"GGUF: {done.stderr.strip()}")
        return
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [tokenizer.decode([token]).strip() for token in range(VOCABULARY)]
    banned = [token for token, text in enumerate(texts) if not (text.isascii() and text.isalpha())]
    fields = gguf.GGUFReader(file).fields
    architecture = fields["general.architecture"].contents()
    room = fields[f"{architecture}.context_length"].contents() - MOST_TOKENS - 1
    prompts = [TOKENS[first : first + min(room, 100)].tolist() for first in (0, 300)]
    completions = complete(options.llama_server, file, prompts, banned)
    for prompt, drawn in zip(prompts, completions, strict=True):
        check_completion(load(folder), prompt, drawn, banned)


def check_tiny(options: argparse.Namespace, name: str, scratch: Path) -> None:
    folder = scratch / "model"
    write_model(folder, (MODELS | MORE)[name])
    check_logits(options.build, folder, load(folder))
    check_shards(options.build, folder)
    check_defaults(options.build, (MODELS | MORE)[name]["model_type"], scratch / "defaults")
    check_training(options.build, folder)
    check_adapter(options.build, folder)
    check_gguf(options, folder, REFUSED.get(name))


def check_real(options: argparse.Namespace, name: str, scratch: Path) -> None:
    """One copy of the model is in memory at a time."""
    wanted_files = ["*.json", "*.jinja", "model*.safetensors"]
    folder = Path(snapshot_download(name, allow_patterns=wanted_files))
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids
    file = scratch / "model.gguf"
    run(options.build / "bin/hptrain", "export", "--model", folder, "--gguf", file)
    [drawn] = complete(options.llama_server, file, [ids], [])
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    found = compute_logits(options.build, folder, ids, vocabulary)
    model = load(folder)
    with torch.no_grad():
        wanted = model(torch.tensor([ids])).logits[0]
    expect_close(found, wanted, "the logits")
    check_completion(model, ids, drawn, [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("models", nargs="*", default=[n for n in MODELS | MORE if n != OWN])
    options = parser.parse_args()
    options.build = options.build.resolve()
    for name in options.models:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            (check_tiny if name in MODELS | MORE else check_real)(options, name, Path(scratch))
    return 1 if FAILURES else 0


if __name__ == "__main__":
    raise SystemExit(main())
