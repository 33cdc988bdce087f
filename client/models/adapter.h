/* A LoRA adapter as PEFT stores it: its settings, and which of its tensors belong to a layer. */
#pragma once

#include "common/files/safetensors.h"
#include "hp/models.h"
#include "io/config.h"
#include "io/file.h"
#include "nn/lora.h"
#include "tokenizer/token_list.h"

#define ADAPTER_SETTINGS_NAME "adapter_config.json"
#define ADAPTER_WEIGHTS_NAME "adapter_model.safetensors"
#define ADAPTER_PREFIX "base_model.model."

/* All zeros is a folder without an adapter. */
typedef struct adapter {
    file_path path; /* of its settings */
    config settings;
    safetensors weights;
    json_t *used;    /* the names of the tensors that have been found, as keys */
    bool found_rows; /* some of those are token rows */
} adapter;

/* Opens a folder's adapter, if it has one. It refuses by name what is not implemented. Close it in
 * any case. */
bool adapter_open(hp_ctx *c, adapter *self, const char *folder);
void adapter_close(adapter *self);

static inline bool adapter_is_there(const adapter *self) {
    return self->settings.root != NULL;
}

/* What the settings say of the whole adapter. The innermost scope owns the texts. */
hp_adapter_info adapter_describe(const adapter *self);

/* A linear layer's part of an adapter. Its rank is 0 if it has none. */
typedef struct adapter_factors {
    lora_settings settings;
    stored_tensor down; /* [rank, inputs] */
    stored_tensor up;   /* [outputs, rank] */
} adapter_factors;

/* Finds and checks the factors of any module. Only a linear layer with a weight of its own has
 * some, as merging into a tied weight would change its other use too. */
bool adapter_find_factors(hp_ctx *c, adapter *self, const hp_module *m, adapter_factors *out);

/* The rows that an adapter puts in place of some of an embedding's or a head's. */
typedef struct adapter_rows {
    token_list ids; /* empty if there are none; free the items in any case */
    stored_tensor values;
} adapter_rows;

/* Finds and checks the rows of any module. A tied head has those of its embedding. */
bool adapter_find_rows(hp_ctx *c, adapter *self, const hp_module *m, adapter_rows *out);

/* Call it after both of those for every layer. It fails if a tensor is left over or missing. */
bool adapter_check_all_used(hp_ctx *c, const adapter *self);

/* Gives the model adapters and token rows with these settings and shapes, and freezes the rest.
 * `dropout`, unless NULL, replaces the adapter's own. */
bool adapter_attach(hp_ctx *c, adapter *self, hp_module *model, const double *dropout);
