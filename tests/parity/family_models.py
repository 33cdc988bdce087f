"""A tiny model of each family, for make_family_goldens.py, families.py and the cluster tests. Its
config.json is as `transformers` 4 spells it, and leaves out keys whose defaults it should get. The
weights are made on the spot, so that none are committed."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from serving_models import TEMPLATE, TOKENIZERS, write_weights

Config = dict[str, Any]

TEXT = TOKENIZERS / "text.txt"
LENGTH, BATCH, STEPS, RATE = 48, 2, 10, 1e-3
TRAINING = ["--data", TEXT, "--seq-len", LENGTH, "--no-shuffle", "--val-samples", 0]
TRAINING += ["--global-batch", BATCH, "--micro-batch", 1, "--steps", STEPS, "--lr", RATE]
TRAINING += ["--schedule", "constant", "--weight-decay", 0]
# LongRoPE's original length is passed in the middle of the first answer.
TURNS, MOST_TOKENS, ORIGINAL_LENGTH = ["Hello there", "And then"], 12, 26
COMMON_TOKEN = 141

SIZES = {
    "vocab_size": 400,
    "max_position_embeddings": 256,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 3,
    "eos_token_id": 0,
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
OWN_YARN = YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False}
OWN_YARN |= {"mscale": 2.0, "mscale_all_dim": 0.5}
LONGROPE = {"type": "longrope", "short_factor": [1, 1.5, 2], "long_factor": [1.25, 3, 8]}
GEMMA = SIZES | {"head_dim": 16, "query_pre_attn_scalar": 48, "sliding_window": 6}
BIASED = {"attention_bias": True}

MODELS: dict[str, Config] = {
    "qwen3": SIZES
    | {"model_type": "qwen3", "head_dim": 16, "rope_scaling": YARN, "tie_word_embeddings": True},
    "qwen3-sliding": SIZES
    | BIASED
    | {"model_type": "qwen3", "head_dim": 6, "num_key_value_heads": 1, "rope_scaling": OWN_YARN}
    | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "mistral": SIZES
    | {"model_type": "mistral", "head_dim": 16, "sliding_window": 30, "rope_theta": 300.0}
    | {"rope_scaling": OWN_YARN},
    "gemma2": GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "pad_token_id": COMMON_TOKEN},
    "gemma3": GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window_pattern": 2}
    | {"num_key_value_heads": 1, "rope_local_base_freq": 50.0, "final_logit_softcapping": 8.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "tie_word_embeddings": False},
    "gemma3-multimodal": {
        "model_type": "gemma3",
        "architectures": ["Gemma3ForConditionalGeneration"],
        "eos_token_id": 0,
        "mm_tokens_per_image": 1,
        "text_config": GEMMA | {"num_hidden_layers": 6, "rope_theta": 200.0},
        "vision_config": {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1}
        | {"num_attention_heads": 1, "image_size": 2, "patch_size": 2, "vision_use_head": False},
    },
    "phi3": SIZES
    | {"model_type": "phi3", "partial_rotary_factor": 0.75, "rope_scaling": LONGROPE}
    | {"original_max_position_embeddings": ORIGINAL_LENGTH, "pad_token_id": None},
    "smollm3": SIZES | {"model_type": "smollm3", "num_hidden_layers": 4, "pad_token_id": None},
    "olmo2": SIZES | {"model_type": "olmo2", "rope_theta": 500.0, "tie_word_embeddings": True},
    "granite": SIZES
    | BIASED
    | {"model_type": "granite", "mlp_bias": True, "embedding_multiplier": 3.0}
    | {"attention_multiplier": 0.125, "residual_multiplier": 0.25, "logits_scaling": 2.0},
    "olmo": SIZES | {"model_type": "olmo", "rope_theta": 500.0, "pad_token_id": None},
}
OWN = "olmo"  # which only client/examples/own_architecture.c builds


def write_folder(folder: Path, config: Config) -> Path:
    """Without weights."""
    folder.mkdir(parents=True)
    shutil.copy(TOKENIZERS / "smollm/tokenizer.json", folder)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    settings["chat_template"] = TEMPLATE.removeprefix("{{ bos_token }}")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def draw_weights(folder: Path, shapes: dict[str, list[int]]) -> None:
    """`shapes` has {} in place of a layer's number. The weights are large enough that attention is
    sharp, so that a wrong position changes the answer."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    around = 0 if config["model_type"].startswith("gemma") else 1
    weights = {}
    for pattern, shape in shapes.items():
        for name in sorted({pattern.format(i) for i in range(text["num_hidden_layers"])}):
            uniform = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
            weights[name] = (uniform - 0.5 + around * ("norm" in name)).astype(np.float32)
    write_weights(folder / "model.safetensors", weights)
