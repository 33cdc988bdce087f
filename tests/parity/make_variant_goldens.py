#!/usr/bin/env python3
"""Varies the folders of make_folder_goldens.py, and records what `transformers` makes of each.

A variant is a family and, for some of its JSON files, the keys to set. It needs PEFT too.
tests/cluster/test_variants.py has the other side.
"""

import json
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from golden_file import GOLDENS
from peft import LoraConfig, get_peft_model
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModelForCausalLM, AutoTokenizer

Changes = dict[str, dict[str, Any]]

FOLDERS = GOLDENS / "folders"
VARIANTS = GOLDENS / "variants"
SHORT_TEXT = "The ferry left at dawn, and 12 came back."
TEXT = (
    "The ferry<|im_end|> left 1234567 at<tool> dawn<pad><sep>, <|im_start|>e\u0301x\u203fy_z "
    "\u6e21\u8239\u3001\u3002\u3006 the\u00b2r\n the<img><|endoftext|> a&b<<tool>>"
)
CONFIG, SETTINGS, MAP = "config.json", "tokenizer_config.json", "special_tokens_map.json"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def split_by(expression: str, kind: str = "Regex") -> Changes:
    split = {
        "type": "Split",
        "pattern": {kind: expression},
        "behavior": "Isolated",
        "invert": False,
    }
    last = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": False,
    }
    steps = {"type": "Sequence", "pretokenizers": [split, last]}
    return {"tokenizer.json": {"pre_tokenizer": steps}}


def with_merges(changes: Changes) -> Changes:
    """Gives every neighbouring pair of TEXT's bytes a merge, so that each cut shows in the ids."""
    whole = json.loads((FOLDERS / "llama3/tokenizer.json").read_text())
    [(spelled, _)] = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(TEXT)
    vocab = {token["content"]: token["id"] for token in whole["added_tokens"]}
    pairs = list(dict.fromkeys(pairwise(spelled)))
    for token in [*spelled, *map("".join, pairs)]:
        vocab.setdefault(token, len(vocab))
    model = {"type": "BPE", "vocab": vocab, "merges": [" ".join(pair) for pair in pairs]}
    return {"tokenizer.json": changes["tokenizer.json"] | {"model": model}}


def with_added(*texts: str) -> Changes:
    whole = json.loads((FOLDERS / "llama3/tokenizer.json").read_text())
    old, first = whole["added_tokens"], len(whole["model"]["vocab"])
    new = [old[0] | {"id": id_, "content": text} for id_, text in enumerate(texts, first)]
    return {"tokenizer.json": {"added_tokens": old + new}}


TOKENIZERS: dict[str, tuple[str, Changes]] = {
    "extra_special_tokens": ("llama3", {SETTINGS: {"extra_special_tokens": ["<sep>", "<tool>"]}}),
    "extra_special_tokens by role": (
        "llama3",
        {SETTINGS: {"extra_special_tokens": {"tool_token": "<tool>"}, "image_token": "<img>"}},
    ),
    "additional_special_tokens": (
        "qwen2",
        {SETTINGS: {"additional_special_tokens": ["<tool>", "<<tool>>"], "pad_token": "<pad>"}},
    ),
    "roles are numbered in their order": (
        "gpt2",
        {SETTINGS: {"pad_token": "<pad>", "sep_token": "<sep>", "bos_token": "er"}},
    ),
    "split_special_tokens": ("llama3", {SETTINGS: {"split_special_tokens": True}}),
    "split_special_tokens keeps the others": (
        "qwen2",
        {SETTINGS: {"split_special_tokens": True}, "added_tokens.json": {"<tool>": 397}},
    ),
    "special_tokens_map overrides": (
        "llama3",
        {MAP: {"eos_token": {"content": "<|im_start|>"}, "additional_special_tokens": ["<sep>"]}},
    ),
    "special_tokens_map adds an end token": ("gpt2", {MAP: {"eos_token": "<sep>"}}),
    "added_tokens_decoder silences the map": (
        "llama3",
        {
            SETTINGS: {
                "added_tokens_decoder": {
                    "398": {"content": "<sep>", "special": True},
                    "397": {"content": "<tool>", "special": False},
                }
            },
            MAP: {"eos_token": "<|im_start|>", "pad_token": "<pad>"},
        },
    ),
    "added_tokens.json": ("gpt2", {"added_tokens.json": {"<sep>": 398, "<tool>": 397}}),
    "the class has an end token": (
        "gpt2",
        {SETTINGS: {"eos_token": ...}, CONFIG: {"eos_token_id": 1}},
    ),
    "a repeat that is repeated": ("llama3", with_merges(split_by(r"\p{N}{1,3}+"))),
    "word characters": ("llama3", with_merges(split_by(r"\w+"))),
    "a script": ("llama3", with_merges(split_by(r"\p{Han}+"))),
    "hexadecimal digits and an intersection": (
        "llama3",
        with_merges(split_by(r"\h+|[a-z&&[^r]]+")),
    ),
    "empty matches": ("llama3", with_merges(split_by(r"\p{N}*"))),
    "a literal": ("llama3", with_merges(split_by("|", "String"))),
}

MODELS: dict[str, tuple[str, Changes]] = {
    "an empty rope_scaling": (
        "llama3",
        {CONFIG: {"rope_scaling": {}, "rope_parameters": {"rope_theta": 3.0}}},
    ),
    "llama3 without its length": ("llama3", {CONFIG: {"rope_parameters": LLAMA3}}),
    "llama3 with its length at the top": (
        "llama3",
        {
            CONFIG: {
                "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 40},
                "original_max_position_embeddings": 8,
            }
        },
    ),
    "a window that no layer has": (
        "qwen2",
        {CONFIG: {"use_sliding_window": True, "sliding_window": 4}},
    ),
    "numbers that JSON lacks": (
        "gpt2",
        {
            CONFIG: {"limits": [float("inf"), float("-inf")], "NaN": float("nan")},
            SETTINGS: {"model_max_length": float("inf")},
        },
    ),
    "a pad token past the vocabulary": (
        "llama3",
        with_added("<a>", "<b>", "<c>", "<pad>") | {SETTINGS: {"pad_token": "<pad>"}},
    ),
}

ADAPTERS: dict[str, dict[str, Any]] = {
    "gpt2": {"target_modules": ["c_attn", "mlp.c_proj"], "fan_in_fan_out": True},
    "llama3": {
        "target_modules": r".*\.(q|o|down)_proj",
        "use_rslora": True,
        "rank_pattern": {"o_proj": 3},
        "alpha_pattern": {"layers.1.mlp.down_proj": 1},
    },
}


def make_variant(work: Path, family: str, changes: Changes) -> Path:
    """An ellipsis removes a key."""
    folder = Path(shutil.copytree(FOLDERS / family, Path(tempfile.mkdtemp(dir=work), "model")))
    for name, keys in changes.items():
        path = folder / name
        merged = (json.loads(path.read_text()) if path.exists() else {}) | keys
        path.write_text(json.dumps({key: value for key, value in merged.items() if value != ...}))
    return folder


def describe(family: str, changes: Changes) -> dict[str, Any]:
    """The changes are JSON texts, as not every reader takes NaN."""
    files = {
        name: {
            "set": json.dumps({key: value for key, value in keys.items() if value != ...}),
            "remove": [key for key, value in keys.items() if value == ...],
        }
        for name, keys in changes.items()
    }
    return {"family": family, "files": files}


def tokenize(folder: Path) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return {"ids": tokenizer(TEXT).input_ids, "end": tokenizer.eos_token_id}


def measure(folder: Path) -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokens = torch.tensor(AutoTokenizer.from_pretrained(folder)(SHORT_TEXT).input_ids)
    loss = F.cross_entropy(model(tokens[None, :-1]).logits[0], tokens[1:])
    return {"loss": loss.item(), "length": len(tokens) - 1}


def make_adapter(work: Path, family: str, settings: dict[str, Any]) -> Path:
    """Keeps its two files, and returns a folder that has them beside the weights."""
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(FOLDERS / family, dtype=torch.float32)
    tuned = get_peft_model(base, LoraConfig(r=2, lora_alpha=5, init_lora_weights=False, **settings))
    tuned.peft_config["default"].base_model_name_or_path = family
    folder = make_variant(work, family, {})
    tuned.save_pretrained(folder)
    (VARIANTS / family).mkdir()
    for path in folder.glob("adapter_*"):
        shutil.copy(path, VARIANTS / family)
    return folder


def continue_prompt(work: Path) -> dict[str, Any]:
    """Makes the third token that the model writes the second of its end tokens."""
    model = AutoModelForCausalLM.from_pretrained(FOLDERS / "llama3", dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(FOLDERS / "llama3")
    prompt = tokenizer(SHORT_TEXT, return_tensors="pt")
    start = prompt.input_ids.shape[1]
    ends = [1, int(model.generate(**prompt, max_new_tokens=3)[0, -1])]
    folder = make_variant(work, "llama3", {"generation_config.json": {"eos_token_id": ends}})
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return {
        "ends": ends,
        "written": model.generate(**prompt, max_new_tokens=9).shape[1] - start - 1,
    }


def main() -> None:
    torch.set_grad_enabled(False)
    shutil.rmtree(VARIANTS, ignore_errors=True)
    VARIANTS.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        expected = {
            "text": TEXT,
            "short_text": SHORT_TEXT,
            "tokenizers": {
                name: describe(*variant) | tokenize(make_variant(work, *variant))
                for name, variant in TOKENIZERS.items()
            },
            "models": {
                name: describe(*variant) | measure(make_variant(work, *variant))
                for name, variant in MODELS.items()
            },
            "adapters": {
                family: measure(make_adapter(work, family, settings))
                for family, settings in ADAPTERS.items()
            },
            "generation": continue_prompt(work),
        }
    (VARIANTS / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
