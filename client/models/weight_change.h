/* What a stored adapter does to one weight, for merging it in as the weight is read. */
#pragma once

#include "models/adapter.h"

/* The change to a weight [rows, columns]: some rows are replaced, and then `scale` times `left`
 * times `right` is added. All zeros changes nothing. */
typedef struct weight_change {
    int64_t columns;
    token_list replaced;
    float *replacements; /* [replaced.count, columns] */
    int64_t rank;
    float scale;
    float *left;  /* [rows, rank] */
    float *right; /* [rank, columns] */
} weight_change;

/* Finds the change to the weight of `owner`. Unless it `reads`, it only checks, and gives no
 * change. Free the change in any case. */
bool weight_change_find(hp_ctx *c, adapter *stored, const hp_module *owner, bool reads,
                        weight_change *out);
void weight_change_free(hp_ctx *c, weight_change *self);

static inline bool weight_change_is_empty(const weight_change *self) {
    return self->rank == 0 && self->replaced.count == 0;
}

/* Changes `count` values of the weight, from its element `first` on. An element gets the same bits
 * however the weight is divided. */
void weight_change_apply(const weight_change *self, float *values, int64_t first, int64_t count);
