/* Joins the workers' softmax totals, each of which is relative to that worker's largest logit. */
#include "ops/cross_entropy_join.h"

#include <math.h>

#include "tensor/dtensor/collectives.h"

typedef struct summary {
    double largest;
    double log_total;
    double target_logit; /* 0 unless the target is among the worker's classes */
} summary;

static double load(const void *array, hp_dtype dtype, int64_t index) {
    return dtype == HP_FLOAT32 ? ((const float *)array)[index] : ((const double *)array)[index];
}

static void store(void *array, hp_dtype dtype, int64_t index, double value) {
    if (dtype == HP_FLOAT32)
        ((float *)array)[index] = (float)value;
    else
        ((double *)array)[index] = value;
}

static summary summarize(const cross_entropy_arguments *own, hp_dtype dtype, int64_t row) {
    int64_t target = cross_entropy_column(own, row);
    return (summary){.largest = load(own->moments, dtype, 2 * row),
                     .log_total = load(own->moments, dtype, 2 * row + 1),
                     .target_logit =
                         target < 0 ? 0 : load(own->logits, dtype, row * own->classes + target)};
}

/* A member whose logits are all minus infinity has a total of NaN, and adds nothing. */
static summary join_row(const summary *parts, int64_t stride, int32_t members) {
    summary joined = {.largest = -INFINITY};
    for (int32_t member = 0; member < members; member++)
        joined.largest = fmax(joined.largest, parts[member * stride].largest);
    double total = 0;
    for (int32_t member = 0; member < members; member++) {
        const summary *part = &parts[member * stride];
        if (part->largest != -INFINITY)
            total += exp(part->largest - joined.largest + part->log_total);
        joined.target_logit += part->target_logit;
    }
    joined.log_total = log(total);
    return joined;
}

bool cross_entropy_join(hp_ctx *c, const cross_entropy_arguments *own, const tensor *losses,
                        hp_mesh *mesh, axis_set over) {
    hp_dtype dtype = losses->dtype;
    int64_t rows = tensor_count(losses);
    int32_t members = mesh_count(mesh, over);
    summary *parts = memory_array(c, (size_t)(members * rows), sizeof *parts);
    if (!parts)
        return false;
    for (int64_t row = 0; row < rows; row++)
        parts[mesh_own_member(mesh, over) * rows + row] = summarize(own, dtype, row);
    dtensor_all_gather_numbers(c, mesh, over, "the softmax totals", (double *)parts,
                               rows * (int64_t)(sizeof *parts / sizeof(double)));
    for (int64_t row = 0; row < rows && ctx_ok(c); row++) {
        summary joined = join_row(parts + row, rows, members);
        double loss = joined.largest - joined.target_logit + joined.log_total;
        store(own->moments, dtype, 2 * row, joined.largest);
        store(own->moments, dtype, 2 * row + 1, joined.log_total);
        store(own->out, dtype, row, own->targets[row] == own->ignored ? 0 : loss);
    }
    memory_free(c, parts);
    return ctx_ok(c);
}
