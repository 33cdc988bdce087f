/* Launches the random kernels, on runs of elements that are also consecutive in the whole
 * tensor. */
#include "kernels/math/random.h"

#include "common/layout/tile.h"
#include "common/macros.h"
#include "device/gpu.h"
#include "kernels/family.h"
#include "runtime/grain.h"

/* A family's kernel with its arguments, and where its elements lie in the whole. */
typedef struct random_launch {
    const tile *place; /* NULL if they are the whole */
    pool_task *kernel;
    bool is_dropout;
    union {
        random_arguments random;
        dropout_arguments dropout;
    } arguments;
} random_launch;

static void run_by_position(const void *arguments, piece part) {
    random_launch own = *(const random_launch *)arguments;
    int64_t *shift = own.is_dropout ? &own.arguments.dropout.shift : &own.arguments.random.shift;
    for (int64_t end = part.end; part.begin < end; part.begin = part.end) {
        tile_run run = own.place ? tile_run_from(own.place, part.begin)
                                 : (tile_run){.whole_first = part.begin, .count = end - part.begin};
        part.end = min_i64(end, part.begin + run.count);
        *shift = run.whole_first - part.begin;
        own.kernel(&own.arguments, part);
    }
}

void kernel_random_fill(hp_ctx *c, hp_dtype dtype, const random_arguments *a, int64_t count,
                        const tile *place) {
    if (gpu_current(c)) {
        gpu_random_fill(c, a, count, place);
        return;
    }
    random_launch launch = {
        .place = place, .kernel = kernels_for(c, dtype)->random_fill, .arguments.random = *a};
    pool_for(c, run_by_position, &launch, count, grain_spread(count, 1));
}

void kernel_dropout(hp_ctx *c, hp_dtype dtype, const dropout_arguments *a, int64_t count,
                    const tile *place) {
    if (gpu_current(c)) {
        gpu_dropout(c, a, count, place);
        return;
    }
    random_launch launch = {.place = place,
                            .kernel = kernels_for(c, dtype)->dropout,
                            .is_dropout = true,
                            .arguments.dropout = *a};
    pool_for(c, run_by_position, &launch, count, grain_spread(count, 1));
}
