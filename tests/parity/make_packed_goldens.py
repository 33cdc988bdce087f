#!/usr/bin/env python3
"""The loss and gradients of records of uneven length in `transformers`, with padding and an
attention mask, for tests/unit/test_models.c to match without padding.

It starts from the weights that make_model_goldens.py has saved.
"""

import torch
import torch.nn.functional as F
from golden_file import GOLDENS, save
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

VARIANTS = ("gpt2", "llama")  # with a tied head, and with one of its own
LENGTHS = (7, 32, 1, 19, 12)  # together they have more positions than the models
# Each record begins with so many tokens of the first, so that prefixes are shared in several ways.
SHARED = (7, 4, 1, 7, 0)
IGNORED = -100


def run(variant: str) -> dict[str, torch.Tensor]:
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(GOLDENS / variant))
    stored = load_file(GOLDENS / f"{variant}.safetensors")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.copy_(stored[f"start/{name}"])
    torch.manual_seed(0)
    positions = torch.arange(max(LENGTHS)).expand(len(LENGTHS), -1)
    is_real = positions < torch.tensor(LENGTHS)[:, None]
    inputs, targets = torch.randint(model.config.vocab_size, (2, *is_real.shape))
    for row, count in enumerate(SHARED):
        inputs[row, :count] = inputs[0, :count].clone()
    targets[~is_real | (positions % 9 > 4)] = IGNORED  # several spans train
    logits = model(inputs, attention_mask=is_real).logits
    loss = F.cross_entropy(logits.mT, targets, reduction="sum")
    torch.autograd.backward(loss)
    found = {f"grad/{name}": w.grad for name, w in model.named_parameters() if w.grad is not None}
    return found | {
        "inputs": inputs[is_real][None],
        "targets": targets[is_real][None],
        "positions": positions[is_real],
        "loss": loss,
    }


def main() -> None:
    for variant in VARIANTS:
        save(GOLDENS / f"{variant}-packed.safetensors", run(variant), {})


if __name__ == "__main__":
    main()
