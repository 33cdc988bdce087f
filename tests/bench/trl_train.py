#!/usr/bin/env python3
"""One epoch of LoRA with TRL on the CPU, with the loss on the last answer, for against_trl.py.

    trl_train.py MODEL CHATS.jsonl MICRO_BATCH SAMPLER

Its last line has the time of the training alone, and the peak memory.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer

GLOBAL_BATCH = 32  # as hptrain has it by default


def main() -> None:
    model, data, micro_batch, sampler = sys.argv[1:]
    chats = [json.loads(line)["messages"] for line in Path(data).read_text().splitlines()]
    records = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats]
    with tempfile.TemporaryDirectory() as out:
        settings = SFTConfig(
            out,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            num_train_epochs=1,
            learning_rate=3e-4,
            per_device_train_batch_size=int(micro_batch),
            gradient_accumulation_steps=GLOBAL_BATCH // int(micro_batch),
            train_sampling_strategy=sampler,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
            settings,
            train_dataset=Dataset.from_list(records),
            peft_config=LoraConfig(
                r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"
            ),
        )
        began = time.monotonic()
        trainer.train()
        seconds = time.monotonic() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "peak_rss_mib": peak}))


if __name__ == "__main__":
    main()
