/* LoRA: the low-rank adapters of linear layers, under PEFT's names. */
#pragma once

#include "nn/module.h"

#define LORA_DOWN "lora_A"
#define LORA_UP "lora_B"

/* Whether `m` is a linear layer with an adapter. */
bool lora_adapts(const hp_module *m);

/* The scale, alpha / rank, of a layer that has an adapter. */
double lora_scale(const hp_module *m);

/* Whether a parameter's path is that of an adapter. */
bool lora_owns(const char *path);
