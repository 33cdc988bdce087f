/* A PEFT adapter that lies beside a folder's weights, and that loading merges into them. */
#pragma once

#include "common/files/safetensors.h"
#include "io/config.h"
#include "io/file.h"
#include "nn/module.h"

#define ADAPTER_SETTINGS_NAME "adapter_config.json"
#define ADAPTER_WEIGHTS_NAME "adapter_model.safetensors"
#define ADAPTER_PREFIX "base_model.model."

/* All zeros is a folder without an adapter. */
typedef struct adapter {
    file_path path; /* of its settings */
    config settings;
    safetensors weights;
    json_t *used; /* the names of the tensors that adapter_find has given, as keys */
} adapter;

/* Opens a folder's adapter, if it has one. It takes plain LoRA and refuses all else by name. Close
 * it in any case. */
bool adapter_open(hp_ctx *c, adapter *self, const char *folder);
void adapter_close(adapter *self);

static inline bool adapter_is_there(const adapter *self) {
    return self->settings.root != NULL;
}

/* What an adapter adds to one weight [rows, columns]: `scale` times `left` times `right`. All zeros
 * adds nothing. */
typedef struct low_rank_change {
    int64_t rank;
    int64_t columns;
    float scale;
    float *left;  /* [rows, rank] */
    float *right; /* [rank, columns] */
} low_rank_change;

/* Finds the change to the weight of `linear`, a linear layer. Unless it `reads`, it only checks,
 * and gives no change. Free the change in any case. */
bool adapter_find(hp_ctx *c, adapter *self, const hp_module *linear, bool reads,
                  low_rank_change *out);
void low_rank_change_free(hp_ctx *c, low_rank_change *self);

/* Adds the change to `count` values of the weight, from its element `first` on. An element gets the
 * same bits however the weight is divided. */
void low_rank_change_add(const low_rank_change *self, float *values, int64_t first, int64_t count);

/* Call it after adapter_find for every linear layer. It fails if a tensor is left over. */
bool adapter_check_all_used(hp_ctx *c, const adapter *self);
