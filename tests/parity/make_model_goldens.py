#!/usr/bin/env python3
"""Trains small models with `transformers` and PyTorch's AdamW, for tests/unit/test_models.c."""

import json
import math
from typing import Any

import torch
import torch.nn.functional as F
from golden_file import GOLDENS, save
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

LENGTH, BATCH, STEPS, WARMUP = 29, 6, 10, 3

COMMON = {"vocab_size": 131, "bos_token_id": 0, "eos_token_id": 0}
GPT2 = {
    "model_type": "gpt2",
    "n_positions": 32,
    "attn_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
}
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 12,
    "intermediate_size": 17,
    "max_position_embeddings": 32,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "gpt2": GPT2 | {"n_layer": 2, "n_embd": 20, "n_head": 2},
    "gpt2-untied": GPT2
    | {
        "num_hidden_layers": 2,
        "hidden_size": 12,
        "n_head": 3,
        "n_inner": 17,
        "tie_word_embeddings": False,
        "scale_attn_by_inverse_layer_idx": True,
        "layer_norm_epsilon": 0.01,
    },
    "llama": LLAMA
    | {
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "rope_theta": 50.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 2.0,
            "original_max_position_embeddings": 24,
        },
    },
    "llama-biased": LLAMA
    | {
        "num_attention_heads": 2,
        "attention_bias": True,
        "mlp_bias": True,
        "rms_norm_eps": 0.01,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
    },
    "qwen2": LLAMA
    | {
        "model_type": "qwen2",
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "tie_word_embeddings": True,
    },
}


def batch_of(step: int) -> torch.Tensor:
    text = torch.tensor(list((GOLDENS / "text.txt").read_bytes()))
    samples = text.unfold(0, LENGTH + 1, LENGTH)
    return samples[(step * BATCH + torch.arange(BATCH)) % len(samples)]


def rate_factor(step: int) -> float:
    if step < WARMUP:
        return (step + 1) / WARMUP
    return (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2


def train(model: PreTrainedModel, epsilon: float) -> dict[str, torch.Tensor]:
    weights = dict(model.named_parameters())
    found = {f"start/{name}": weight.detach().clone() for name, weight in weights.items()}
    optimizer = torch.optim.AdamW(
        weights.values(), 3e-3, betas=(0.9, 0.95), eps=epsilon, weight_decay=0.1
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)
    for step in range(STEPS):
        batch = batch_of(step)
        loss = F.cross_entropy(model(batch[:, :-1]).logits.mT, batch[:, 1:])
        loss.backward()
        if step == 0:
            found |= {f"grad/{name}": weight.grad.clone() for name, weight in weights.items()}
        found[f"loss/{step}"] = loss
        found[f"norm/{step}"] = torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return found | {f"end/{name}": weight for name, weight in weights.items()}


def main() -> None:
    for variant, settings in VARIANTS.items():
        torch.manual_seed(0)
        folder = GOLDENS / variant
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(COMMON | settings, indent=2) + "\n")
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
        with torch.no_grad():  # so that no bias is zero and attention is not uniform
            for weight in model.parameters():
                weight.add_(0.2 * torch.randn_like(weight))
        notes = {"parameters": str(len(list(model.parameters())))}
        epsilon = 1e-8 if variant in ("gpt2", "llama") else 1e-5
        save(GOLDENS / f"{variant}.safetensors", train(model, epsilon), notes)


if __name__ == "__main__":
    main()
