/* Launches RoPE on a GPU. */
#include "kernels/nn/rope.h"

#include "device/launch.h"
#include "kernels/gpu/rope_types.h"

_Static_assert((int)ROPE_MAX_RANK >= (int)HP_MAX_RANK, "a rope_rows has room for every dimension");

#define SOURCE "kernels/gpu/rope.cl"

static const gpu_kernel TABLE = {.source = SOURCE, .name = "rope_table"};
static const gpu_kernel ROTATION = {.source = SOURCE, .name = "rope"};

float *gpu_rope_table(hp_ctx *c, const rope_angles *angles) {
    int64_t count = angles->length * angles->pairs;
    float *table = gpu_scratch(c, (size_t)(2 * count) * sizeof *table);
    gpu_launch(c, &TABLE, gpu_grid_for(count, ROPE_THREADS), ROPE_THREADS,
               GPU_ARGUMENTS(gpu_buffer(angles->positions), gpu_buffer(angles->frequencies),
                             gpu_buffer(table), gpu_i64(angles->length), gpu_i64(angles->pairs),
                             gpu_f32(angles->factor)));
    return table;
}

void gpu_rope(hp_ctx *c, const rope_arguments *a) {
    rope_rows rows = {.rank = a->rank, .count = rope_row_count(a)};
    for (int i = 0; i < a->rank; i++) {
        const int64_t *strides = a->dimensions[i].strides;
        rows.sizes[i] = a->dimensions[i].size;
        rows.strides[i] = (rope_strides){.x = strides[ROPE_X],
                                         .cosines = strides[ROPE_COSINES],
                                         .sines = strides[ROPE_SINES],
                                         .out = strides[ROPE_OUT]};
    }
    gpu_launch(c, &ROTATION, gpu_grid_for(rows.count, ROPE_THREADS / ROPE_ROW_THREADS),
               ROPE_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->x), gpu_buffer(a->cosines), gpu_buffer(a->sines),
                             gpu_buffer(a->out), GPU_STRUCT_OF(rows), gpu_i64(a->width),
                             gpu_i64(a->pairs), gpu_f32(a->direction)));
}
