#!/usr/bin/env python3
"""Writes what TRL's SFTTrainer makes of some records, and what `transformers` computes on them.

It needs the folders of make_folder_goldens.py. tests/cluster/test_records.py has the other side.
"""

import json
import tempfile
from typing import Any

import torch
import torch.nn.functional as F
from datasets import Dataset
from golden_file import GOLDENS
from transformers import (
    AutoModelForCausalLM,
    PreTrainedModel,
    PreTrainedTokenizerFast,
    get_cosine_schedule_with_warmup,
)
from trl import SFTConfig, SFTTrainer

FOLDERS = GOLDENS / "folders"
BEGIN, END = "<|begin|>", "<|im_end|>"
POSITIONS = 2048
IGNORED = -100

Record = dict[str, str]

PROMPTS = [
    {"prompt": f"{BEGIN}hi", "completion": f" there{END}"},
    {"prompt": f"{BEGIN}hi", "completion": " there"},
    {"prompt": "hi", "completion": f" there{END}"},
    {"prompt": "Answer: ", "completion": "the ferry"},
    {"prompt": "It left t", "completion": "he harbour"},
    {"prompt": "Two lines\n", "completion": "\nand more"},
    {"prompt": f"Asked{END}", "completion": ""},
    {"prompt": f"<|im_start|>Q{END}\n", "completion": f"A{END}\n"},
    {"prompt": "", "completion": f"{BEGIN}alone"},
    {"prompt": "Cafe", "completion": "\u0301 noir"},
]
TEXTS = [
    {"text": f"{BEGIN}hi there{END}"},
    {"text": f"{BEGIN}{BEGIN}meant twice"},
    {"text": f"hi there{END}"},
    {"text": "hi there"},
]


def load_model(family: str) -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(
        FOLDERS / family, dtype=torch.float32, max_position_embeddings=POSITIONS
    )


def prepare(family: str, records: list[Record]) -> list[dict[str, list[int]]]:
    """A first token is nobody's target, whatever its label."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(FOLDERS / family / "tokenizer.json"), bos_token=BEGIN, eos_token=END
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = SFTTrainer(
            load_model(family),
            SFTConfig(folder, max_length=None, use_cpu=True, bf16=False, report_to="none"),
            train_dataset=Dataset.from_list(records),
            processing_class=tokenizer,
        )
    return [
        {
            "ids": row["input_ids"],
            "trained": [0, *(int(label != IGNORED) for label in row["labels"][1:])],
        }
        for row in trainer.train_dataset
    ]


def measure(family: str, records: list[Record]) -> dict[str, Any]:
    model = load_model(family).eval()
    rows = prepare(family, records)
    total = 0.0
    for row in rows:
        ids, trained = torch.tensor(row["ids"]), torch.tensor(row["trained"])
        losses = F.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:], reduction="none")
        total += (losses * trained[1:]).sum().item()
    targets = sum(sum(row["trained"]) for row in rows)
    return {
        "records": records,
        "lengths": [len(row["ids"]) for row in rows],
        "loss": total / targets,
        "tokens": targets,
    }


def list_rates(steps: int, warmup: int) -> list[float]:
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    [factor] = get_cosine_schedule_with_warmup(optimizer, warmup, steps).lr_lambdas
    return [factor(step) for step in range(steps)]


def main() -> None:
    prose = " ".join((GOLDENS / "text.txt").read_text().split() * 2)
    long_prompts = [
        {"prompt": prose[:60], "completion": prose[60:900]},
        {"prompt": prose[:700], "completion": prose[700:880]},
        {"prompt": prose[:10], "completion": prose[10:40]},
    ]
    long_texts = [{"text": prose[:900]}, {"text": prose[200:240]}, {"text": prose[100:950]}]
    goldens = {
        "short": {
            kind: {
                "records": records,
                **{family: prepare(family, records) for family in ["llama3", "qwen2"]},
            }
            for kind, records in [("prompts", PROMPTS), ("texts", TEXTS)]
        },
        "long": {
            "prompts": measure("llama3", long_prompts),
            "texts": measure("llama3", long_texts),
        },
        "epochs": SFTConfig.num_train_epochs,
        "cosine of 40 steps with 2 of warm-up": list_rates(40, 2),
    }
    (GOLDENS / "records.json").write_text(json.dumps(goldens) + "\n")


if __name__ == "__main__":
    main()
