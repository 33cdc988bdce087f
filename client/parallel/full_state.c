/* Gathers whole parameters across shards and pipeline stages, to hash them or for
 * hp_parallel_gather. */
#include "parallel/full_state.h"

#include <string.h>
#include <xxhash.h>

#include "parallel/pipeline/pipeline.h"
#include "tensor/compact.h"
#include "tensor/copy.h"
#include "tensor/dtensor/redistribute.h"
#include "tensor/hash.h"
#include "tensor/transfer.h"

/* A larger parameter is hashed in pieces of about this size, so that it need not fit on one
 * worker. */
static const size_t HASHED_AT_ONCE = 4 * MIB;

/* Broadcasts a tensor from the parameter's first holder. It takes over the reference to `own`,
 * which is NULL on a worker that does not hold the parameter. A holder keeps its own copy. */
static tensor *broadcast_along_pipeline(hp_ctx *c, const parallel_plan *plan,
                                        const plan_parameter *param, const shape *of, tensor *own) {
    const tensor *value = param->value;
    int root = plan_parameter_first_holder(param);
    tensor *shared = root == parallel_pipeline_rank(plan) ? object_retain(own)
                                                          : tensor_create(c, value->dtype, of);
    if (shared)
        p2p_broadcast(c, shared, root,
                      &(hp_comm_options){sizeof(hp_comm_options),
                                         .group = plan->pipeline->groups[false],
                                         .label = plan_parameter_path(param)});
    if (!own)
        return shared;
    object_release(c, shared);
    return own;
}

/* The whole parameter, plain and row-major, and perhaps in the parameter's own memory or on the
 * CPU. NULL after an error. */
static tensor *gather(hp_ctx *c, const parallel_plan *plan, const plan_parameter *param) {
    tensor *whole = NULL;
    if (!param->value->is_on_other_stage && tensor_check_has_data(c, param->value)) {
        tensor *plain = redistribute_to_plain(c, param->value, plan_parameter_path(param));
        whole = plain ? tensor_dense(c, plain, plain->dtype) : NULL;
        object_release(c, plain);
    }
    if (plan->pipeline && ctx_ok(c))
        whole = broadcast_along_pipeline(c, plan, param, &param->value->shape, whole);
    if (ctx_ok(c))
        return whole;
    object_release(c, whole);
    return NULL;
}

/* A copy from some rows of this worker's part of a parameter, which are in host memory. */
typedef struct tile_copy {
    storage rows;
    int64_t first; /* the element of the part at which they begin */
    int64_t end;   /* and that after the last which is copied */
    char *to;
    int64_t element_bytes;
} tile_copy;

static bool include_run(void *user, int64_t from_first, int64_t to_first, int64_t count) {
    (void)to_first;
    tile_copy *self = user;
    self->first = min_i64(self->first, from_first);
    self->end = max_i64(self->end, from_first + count);
    return true;
}

static bool copy_run(void *user, int64_t from_first, int64_t to_first, int64_t count) {
    const tile_copy *self = user;
    int64_t size = self->element_bytes;
    int64_t first = from_first - self->first;
    char *to = self->to + to_first * size;
    if (self->rows.compact.is_set)
        compact_read(&self->rows, first, count, (void *)to);
    else
        memcpy(to, (const char *)self->rows.data + first * size, (size_t)(count * size));
    return true;
}

/* Downloads only the rows of a part on a GPU that overlap `wanted`, as a parameter is gathered in
 * many such tiles. Returns the memory that the copy then reads, for memory_free. */
static void *download_rows(hp_ctx *c, const tensor *value, const tile *wanted, tile_copy *copy) {
    tile own = tensor_tile(value);
    copy->first = INT64_MAX;
    tile_visit_overlap(&own, wanted, include_run, copy);
    if (copy->end == 0)
        return NULL;
    /* Only compact storage has to be read in whole rows. */
    bool is_compact = tensor_is_compact(value);
    int64_t columns = is_compact ? value->storage->compact.columns : 1;
    int64_t row_bytes = is_compact ? compact_row_bytes(value->storage) : copy->element_bytes;
    int64_t first_row = copy->first / columns;
    size_t bytes = (size_t)((divide_up(copy->end, columns) - first_row) * row_bytes);
    copy->first = first_row * columns;
    copy->rows.data = memory_allocate(c, bytes);
    if (copy->rows.data)
        tensor_download(c, value, (size_t)(first_row * row_bytes), copy->rows.data, bytes);
    return copy->rows.data;
}

/* Copies what this worker has of a tile of a parameter to `to`, which holds that tile. */
static void copy_own_elements(hp_ctx *c, const tensor *value, const tile *wanted, void *to) {
    tile own = tensor_tile(value);
    tile_copy copy = {.rows = {.data = tensor_data(value), .compact = value->storage->compact},
                      .to = to,
                      .element_bytes = (int64_t)dtype_size(value->dtype)};
    void *downloaded = tensor_is_on_gpu(value) ? download_rows(c, value, wanted, &copy) : NULL;
    if (ctx_ok(c))
        tile_visit_overlap(&own, wanted, copy_run, &copy);
    memory_free(c, downloaded);
}

/* Gathers one tile of a parameter. Each shard's holder writes its elements among zeros, so a
 * bitwise or joins them exactly. */
static tensor *join_shards(hp_ctx *c, const plan_parameter *param, const tile *wanted) {
    const tensor *value = param->value;
    shape sizes = tile_shape(wanted);
    tensor *joined =
        tensor_check_has_data(c, value) ? tensor_create_zeros(c, value->dtype, &sizes) : NULL;
    if (!joined)
        return NULL;
    copy_own_elements(c, value, wanted, tensor_host_data(c, joined));
    if (value->layout && value->layout->shards) {
        hp_comm_options options = {
            sizeof options, .group = mesh_group(c, value->layout->mesh, value->layout->shards),
            .label = plan_parameter_path(param)};
        hp_comm_all_reduce(c, tensor_host_data(c, joined), tensor_host_data(c, joined),
                           (int64_t)tensor_bytes(joined), HP_UINT8, HP_COMM_BIT_OR, &options);
    }
    return joined;
}

/* A new tensor on the CPU with some rows of a parameter, on every worker. NULL after an error. */
static tensor *gather_rows(hp_ctx *c, const parallel_plan *plan, const plan_parameter *param,
                           int64_t first, int64_t count) {
    tile wanted = tile_whole(param->value->shape.sizes, param->value->shape.rank);
    wanted.stripes[0].start = first;
    wanted.stripes[0].count = count;
    shape sizes = tile_shape(&wanted);
    tensor *rows = param->value->is_on_other_stage ? NULL : join_shards(c, param, &wanted);
    if (plan->pipeline && ctx_ok(c))
        rows = broadcast_along_pipeline(c, plan, param, &sizes, rows);
    if (ctx_ok(c))
        return rows;
    object_release(c, rows);
    return NULL;
}

tensor *full_state_gather_rows(hp_ctx *c, hp_module *model, const tensor *value, int64_t first,
                               int64_t count) {
    parallel_plan *plan = parallel_of(c, model);
    tensor *rows =
        plan ? gather_rows(c, plan, parallel_find_parameter(plan, value, 0), first, count) : NULL;
    object_release(c, plan);
    return rows;
}

static void hash_by_rows(hp_ctx *c, const parallel_plan *plan, const plan_parameter *param,
                         XXH3_state_t *state) {
    const shape *whole = &param->value->shape;
    int64_t pieces = divide_up((int64_t)tensor_bytes(param->value), HASHED_AT_ONCE);
    int64_t rows = divide_up(whole->sizes[0], pieces);
    for (int64_t first = 0; first < whole->sizes[0] && ctx_ok(c); first += rows) {
        tensor *part = gather_rows(c, plan, param, first, min_i64(rows, whole->sizes[0] - first));
        if (part)
            tensor_hash_update(c, state, part);
        object_release(c, part);
    }
}

static void hash_parameter(hp_ctx *c, const parallel_plan *plan, const plan_parameter *param,
                           XXH3_state_t *state) {
    const tensor *value = param->value;
    bool is_spread = plan->pipeline || (value->layout && value->layout->shards);
    if ((is_spread || tensor_is_compact(value)) && tensor_bytes(value) > HASHED_AT_ONCE) {
        hash_by_rows(c, plan, param, state);
        return;
    }
    tensor *whole = gather(c, plan, param);
    if (whole)
        tensor_hash_update(c, state, whole);
    object_release(c, whole);
}

uint64_t full_state_hash(hp_ctx *c, const parallel_plan *plan, hp_module *model) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a hash");
        return 0;
    }
    XXH3_64bits_reset(state);
    for (int64_t i = 0; i < plan->parameter_count && ctx_ok(c); i++)
        hash_parameter(c, plan, plan->parameters[i], state);
    const parameter_list *buffers = module_list(c, model, ROLE_BUFFER);
    for (size_t i = 0; buffers && i < buffers->count; i++)
        tensor_hash_update(c, state, buffers->items[i].value);
    uint64_t hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return ctx_ok(c) ? hash : 0;
}

hp_tensor hp_parallel_gather(hp_ctx *c, hp_module *model, const char *path) {
    parallel_plan *plan = parallel_of(c, model);
    if (plan && plan->is_in_pass)
        ctx_set_error(c, HP_ERROR_STATE, "a parameter cannot be gathered while its model runs");
    scope opened = scope_open(c);
    const tensor *value = tensor_of(c, hp_parameter(c, model, path));
    tensor *whole = plan && value ? gather(c, plan, parallel_find_parameter(plan, value, 0)) : NULL;
    tensor *copy =
        whole ? tensor_create_on(c, whole->dtype, &whole->shape, parallel_device(c, plan)) : NULL;
    if (copy)
        tensor_copy(c, copy, whole);
    object_release(c, whole);
    object_release(c, plan);
    return scope_close_returning(c, opened, scope_adopt(c, copy));
}
