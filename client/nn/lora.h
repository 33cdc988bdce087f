/* The adapters of linear layers, under PEFT's names. */
#pragma once

#include "nn/module.h"

#define LORA_DOWN "lora_A"
#define LORA_UP "lora_B"

bool lora_adapts(const hp_module *m);

/* For one that it does. */
double lora_scale(const hp_module *m);

/* Whether a parameter's path is that of an adapter. */
bool lora_owns(const char *path);
