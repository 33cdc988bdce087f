/* Launches random fills and dropout on a GPU. */
#include "kernels/math/random.h"

#include "common/layout/tile.h"
#include "device/launch.h"
#include "kernels/gpu/random_types.h"

_Static_assert((int)RANDOM_MAX_RANK == LAYOUT_MAX_DIMENSIONS, "a place has room for any tile");

static const gpu_kernel FILL = {.source = "kernels/gpu/random.cl", .name = "random_fill"};
static const gpu_kernel DROPOUT = {.source = "kernels/gpu/random.cl", .name = "dropout"};

static random_place place_of(const tile *held, int64_t count) {
    random_place place = {.count = count, .rank = held ? held->rank : 0};
    for (int dimension = 0; held && dimension < held->rank; dimension++) {
        const stripe *s = &held->stripes[dimension];
        place.stripes[dimension] = (random_stripe){.blocks = s->blocks,
                                                   .block_length = s->block_length,
                                                   .start = s->start,
                                                   .count = s->count};
    }
    return place;
}

void gpu_random_fill(hp_ctx *c, const random_arguments *a, int64_t count, const tile *place) {
    random_place where = place_of(place, count);
    gpu_launch(c, &FILL, gpu_grid_for(count, RANDOM_THREADS), RANDOM_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->out), GPU_STRUCT_OF(where), gpu_u64(a->key),
                             gpu_i32(a->normal), gpu_f32((float)a->center),
                             gpu_f32((float)a->spread)));
}

void gpu_dropout(hp_ctx *c, const dropout_arguments *a, int64_t count, const tile *place) {
    random_place where = place_of(place, count);
    gpu_launch(c, &DROPOUT, gpu_grid_for(count, RANDOM_THREADS), RANDOM_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->out), gpu_buffer(a->x), GPU_STRUCT_OF(where),
                             gpu_u64(a->mask.key), gpu_u32(a->mask.threshold),
                             gpu_f32((float)a->mask.scale)));
}
