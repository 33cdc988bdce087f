#!/usr/bin/env python3
"""Has PEFT write adapters for the folders of make_folder_goldens.py, and train them further.

It records the losses of those steps, and of full fine-tuning, under the optimizer that the Trainer
of `transformers` makes. tests/cluster/test_adapters.py has the other side.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from golden_file import GOLDENS
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

FOLDERS = GOLDENS / "folders"
ADAPTERS = GOLDENS / "adapters"
TEXT = "<|im_start|>The ferry left<|im_end|> at dawn, and 12 came back.<|im_end|>"
STEPS, RATE, DECAY = 6, 0.01, 2.0
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}

SETTINGS: dict[str, dict[str, Any]] = {
    "gpt2": {
        "target_modules": ["c_attn", "mlp.c_proj"],
        "fan_in_fan_out": True,
        "trainable_token_indices": [2, 1],
    },
    "llama3": {
        "target_modules": r".*\.(q|o|down)_proj",
        "use_rslora": True,
        "rank_pattern": {"o_proj": 3},
        "alpha_pattern": {"layers.1.mlp.down_proj": 1},
        "trainable_token_indices": {"embed_tokens": [1, 2], "lm_head": [399, 2]},
    },
}


def load_base(family: str) -> Any:
    changes = NO_DROPOUT if family == "gpt2" else {}
    return AutoModelForCausalLM.from_pretrained(FOLDERS / family, dtype=torch.float32, **changes)


def make_adapter(work: Path, family: str) -> None:
    torch.manual_seed(0)
    tuned = get_peft_model(load_base(family), LoraConfig(r=2, lora_alpha=5, **SETTINGS[family]))
    with torch.no_grad():
        for weight in tuned.parameters():
            if weight.requires_grad:
                weight += 0.2 * torch.randn_like(weight)
    tuned.peft_config["default"].base_model_name_or_path = str(FOLDERS / family)
    tuned.save_pretrained(work / family)
    (ADAPTERS / family).mkdir()
    shutil.copy(work / family / "adapter_model.safetensors", ADAPTERS / family)
    settings = json.loads((work / family / "adapter_config.json").read_text())
    settings["base_model_name_or_path"] = None
    (ADAPTERS / family / "adapter_config.json").write_text(json.dumps(settings) + "\n")


def train(work: Path, family: str, model: Any) -> dict[str, Any]:
    """Gives the loss of each step, and last that of the trained model."""
    tokens = torch.tensor(AutoTokenizer.from_pretrained(FOLDERS / family)(TEXT).input_ids)
    arguments = TrainingArguments(
        str(work), learning_rate=RATE, weight_decay=DECAY, adam_beta2=0.95, use_cpu=True
    )
    optimizer = Trainer(model, arguments).create_optimizer()
    losses = []
    for _ in range(STEPS + 1):
        loss = F.cross_entropy(model.train()(tokens[None, :-1]).logits[0], tokens[1:])
        losses.append(loss.item())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return {"length": len(tokens) - 1, "losses": losses}


def go_on(work: Path, family: str) -> dict[str, Any]:
    model = PeftModel.from_pretrained(load_base(family), ADAPTERS / family, is_trainable=True)
    return train(work, family, model)


def main() -> None:
    shutil.rmtree(ADAPTERS, ignore_errors=True)
    ADAPTERS.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        for family in SETTINGS:
            make_adapter(work, family)
        expected = {
            "text": TEXT,
            "flags": ["--steps", STEPS, "--lr", RATE, "--weight-decay", DECAY],
            "adapters": {family: go_on(work, family) for family in SETTINGS},
            "whole": {
                family: train(work, family, load_base(family)) for family in ("gpt2", "qwen2")
            },
        }
    (ADAPTERS / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
