/* LoRA: the low-rank adapters of linear layers, under PEFT's names. */
#pragma once

#include "nn/module.h"

#define LORA_DOWN "lora_A"
#define LORA_UP "lora_B"

/* One layer's adapter. All zeros is none. */
typedef struct lora_settings {
    int64_t rank;
    double alpha;
    double dropout;
    bool is_stabilized; /* rsLoRA, which divides alpha by the root of the rank */
} lora_settings;

/* Whether `m` is a linear layer with an adapter. */
bool lora_adapts(const hp_module *m);

/* The factor on an adapter's output. */
double lora_scale(const lora_settings *settings);

/* Whether a parameter's path is that of an adapter's factor, or of trained token rows. */
bool lora_owns(const char *path);

/* Whether `path` ends in `name`, after a dot if there is more, as PEFT matches target_modules. */
bool lora_name_matches(const char *name, const char *path);

/* Gives an adapter to a linear layer that has none. */
void lora_attach(hp_ctx *c, hp_module *linear, const lora_settings *settings);

/* Freezes every parameter but those that lora_owns. */
void lora_freeze_base(hp_ctx *c, hp_module *model);
