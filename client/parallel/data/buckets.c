/* Accumulates gradients in buckets, each with a stack of partial sums, and all-reduces the full
 * ones (DDP). */
#include "parallel/data/buckets.h"

#include "comm/job/group.h"
#include "common/float_mode.h"
#include "kernels/family.h"
#include "kernels/math/reduction.h"
#include "kernels/math/squares.h"
#include "kernels/streaming.h"
#include "parallel/data/shared_tensor.h"
#include "parallel/data/staging_buffer.h"
#include "tensor/transfer.h"

/* Large enough to hide an all-reduce's round trips, small enough that the last bucket is soon
 * done. */
static const int64_t BUCKET_BYTES = 4 * MIB;
enum { ALIGNED_ELEMENTS = 16 };

typedef struct bucket {
    collective call;
    phrase label;
    spec spec;
    tensor *levels[TREE_MAX_SUBTREES]; /* the stack of partial sums; the total lands in level 0 */
    void *sums[TREE_MAX_SUBTREES];     /* the all-reduce's: the levels' data, or `staging`'s */
    staging_buffer staging;            /* only on a GPU, and with a group */
    int64_t entry_count;
    int64_t missing;         /* entries whose last term is still to come */
    bucket_summary *summary; /* of all buckets, which the all-reduce adds to */
    pool_task *squares;      /* the kernel for that */
} bucket;

/* Where one entry lies in its bucket, and which subtrees its levels hold. */
typedef struct bucket_slot {
    bucket *home;
    int64_t offset; /* in elements */
    tensor *total;  /* a view of the bucket's level 0 */
    tree_stack stack;
} bucket_slot;

struct buckets {
    object base;
    assignment assigned;
    hp_group *group;
    const device *device;
    bucket_slot *slots;
    int64_t slot_count;
    bucket *buckets;
    int64_t bucket_count;
    int64_t buckets_started;
    bool keeps_summary;
    bucket_summary summary;
};

static void finalize(hp_ctx *c, void *object_pointer) {
    buckets *self = object_pointer;
    for (int64_t i = 0; i < self->slot_count; i++)
        object_release(c, self->slots[i].total);
    for (int64_t i = 0; i < self->bucket_count; i++) {
        staging_buffer_destroy(&self->buckets[i].staging);
        for (int level = 0; level < TREE_MAX_SUBTREES; level++)
            object_release(c, self->buckets[i].levels[level]);
    }
    memory_free(c, self->slots);
    memory_free(c, self->buckets);
}

/* A sum that joins the one below it at once is added from where it lies, and needs no level. */
int buckets_count_levels(const assignment *assigned) {
    tree_stack stack = {.terms = assigned->micro_batches};
    int levels = 1;
    for (int64_t round = 0; round < assigned->rounds; round++) {
        span subtrees[TREE_MAX_SUBTREES];
        int count =
            tree_split(assignment_round(assigned, round), assigned->micro_batches, subtrees);
        for (int i = 0; i < count; i++) {
            tree_push(&stack, subtrees[i]);
            if (stack.depth > levels)
                levels = stack.depth;
        }
    }
    return levels;
}

static int count_subtrees(const assignment *assigned) {
    span subtrees[TREE_MAX_SUBTREES];
    return tree_split(assigned->range, assigned->micro_batches, subtrees);
}

/* A worker without micro-batches needs room for the total all the same. */
int buckets_count_staged(const assignment *assigned) {
    return (int)max_i64(count_subtrees(assigned), 1);
}

/* Gives each entry its bucket and offset, and returns the count of buckets. With `self->buckets`
 * NULL it only counts. */
static int64_t pack(buckets *self, const bucket_entry *entries, int64_t count) {
    int64_t made = 0;
    int64_t filled = 0;
    for (int64_t i = count; i-- > 0;) {
        hp_dtype dtype = entries[i].spec.dtype;
        if (made == 0 || dtype != entries[i + 1].spec.dtype ||
            filled * (int64_t)dtype_size(dtype) >= BUCKET_BYTES) {
            made++;
            filled = 0;
        }
        self->slots[i].offset = filled;
        filled += round_up(shape_count(&entries[i].spec.shape), ALIGNED_ELEMENTS);
        if (!self->buckets)
            continue;
        bucket *home = &self->buckets[made - 1];
        self->slots[i].home = home;
        home->entry_count++;
        home->spec = (spec){.dtype = dtype, .shape = {.rank = 1, .sizes = {filled}}};
        home->label = phrase_format("%s", entries[i].name);
    }
    return made;
}

static tensor *create_level(hp_ctx *c, const buckets *self, const spec *of) {
    return self->group && !self->device->gpu
               ? shared_tensor_create(c, of->dtype, &of->shape)
               : tensor_create_zeros_on(c, of->dtype, &of->shape, self->device);
}

static size_t level_bytes(const bucket *self) {
    return (size_t)self->spec.shape.sizes[0] * dtype_size(self->spec.dtype);
}

static void allocate_staging(hp_ctx *c, const buckets *self, bucket *home) {
    size_t count = (size_t)buckets_count_staged(&self->assigned);
    if (!staging_buffer_init(c, &home->staging, self->device->gpu, count * level_bytes(home)))
        return;
    for (size_t level = 0; level < count; level++)
        home->sums[level] = home->staging.data + level * level_bytes(home);
}

static void allocate_levels(hp_ctx *c, buckets *self) {
    int levels = buckets_count_levels(&self->assigned);
    for (int64_t i = 0; i < self->bucket_count && ctx_ok(c); i++) {
        bucket *home = &self->buckets[i];
        for (int level = 0; level < levels; level++) {
            home->levels[level] = create_level(c, self, &home->spec);
            home->sums[level] = tensor_data_or_null(home->levels[level]);
        }
        if (self->group && self->device->gpu)
            allocate_staging(c, self, home);
        home->call.signature =
            group_sum_of(home->spec.dtype, home->spec.shape.sizes[0], self->assigned.micro_batches);
        home->call.subtrees = home->sums;
        home->call.output = home->sums[0];
    }
}

static void make_totals(hp_ctx *c, buckets *self, const bucket_entry *entries) {
    for (int64_t i = 0; i < self->slot_count && ctx_ok(c); i++) {
        tensor *total = tensor_alias(c, self->slots[i].home->levels[0]);
        if (!total)
            return;
        total->offset = self->slots[i].offset;
        total->shape = entries[i].spec.shape;
        tensor_make_row_major(total);
        self->slots[i].total = total;
    }
}

static void build(hp_ctx *c, buckets *self, const bucket_entry *entries, int64_t count) {
    self->slots = memory_array(c, (size_t)count, sizeof *self->slots);
    if (!self->slots)
        return;
    self->slot_count = count;
    self->buckets = memory_array(c, (size_t)pack(self, entries, count), sizeof *self->buckets);
    if (!self->buckets)
        return;
    self->bucket_count = pack(self, entries, count);
    allocate_levels(c, self);
    make_totals(c, self, entries);
}

buckets *buckets_create(hp_ctx *c, const bucket_entry *entries, int64_t count,
                        const assignment *assigned, hp_group *group, const device *where) {
    buckets *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->assigned = *assigned;
    self->group = group;
    self->device = where;
    build(c, self, entries, count);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

/* A group runs one call at a time, so the buckets need no lock for their summary. */
static void add_to_summary(void *user, const void *values, int64_t count, bool is_owned,
                           const void *upcoming) {
    const bucket *home = user;
    if (is_owned) {
        float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
        home->squares(&(squares_arguments){.x = values,
                                           .sum = &home->summary->owned_squares,
                                           .upcoming = upcoming},
                      (piece){.end = count});
        float_mode_set(before);
    }
    home->summary->checksum +=
        streaming_checksum(values, (size_t)count * dtype_size(home->spec.dtype));
}

void buckets_keep_summary(hp_ctx *c, buckets *self) {
    self->keeps_summary = true;
    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        each->summary = &self->summary;
        each->squares = kernels_for(c, each->spec.dtype)->squares;
        each->call.observe = add_to_summary;
        each->call.observer_user = each;
    }
}

const bucket_summary *buckets_summary(const buckets *self) {
    return self->keeps_summary ? &self->summary : NULL;
}

void buckets_begin_step(buckets *self) {
    self->summary = (bucket_summary){0};
    for (int64_t i = 0; i < self->slot_count; i++) {
        self->slots[i].stack.terms = self->assigned.micro_batches;
        self->slots[i].stack.depth = 0;
    }
    for (int64_t i = 0; i < self->bucket_count; i++)
        self->buckets[i].missing =
            self->assigned.range.count > 0 ? self->buckets[i].entry_count : 0;
    self->buckets_started = 0;
}

/* The entry's partial sum on a level, as a tensor on the stack that is not released. */
static tensor view_at(const bucket_slot *entry, int level) {
    tensor view = *entry->total;
    view.storage = entry->home->levels[level]->storage;
    return view;
}

static void add_to_level(hp_ctx *c, const bucket_slot *entry, int level, const tensor *term) {
    tensor sum = view_at(entry, level);
    gpu *before = gpu_make_current(c, tensor_device(&sum)->gpu);
    kernel_accumulate(c, sum.dtype, tensor_data(&sum), tensor_data(term), tensor_count(&sum));
    gpu_make_current(c, before);
}

/* An absent term is negative zero, which leaves every number that it is added to as it was. */
static void start_level(hp_ctx *c, const bucket_slot *entry, int level, const tensor *sum) {
    tensor place = view_at(entry, level);
    if (sum && tensor_data(sum) == tensor_data(&place))
        return;
    if (sum) {
        tensor local = tensor_local(sum);
        tensor_copy(c, &place, &local);
    } else {
        tensor_fill(c, &place, -0.0);
    }
}

static void stage(hp_ctx *c, const buckets *self, bucket *full) {
    size_t bytes = level_bytes(full);
    int subtrees = count_subtrees(&self->assigned);
    for (int level = 0; level < subtrees; level++)
        staging_buffer_download(c, &full->staging, (size_t)level * bytes,
                                tensor_data(full->levels[level]), bytes);
    staging_buffer_hold_back(c, &full->staging, &full->call);
}

/* Every worker starts its buckets' all-reduces in the same order, whatever order they filled in. */
static void all_reduce_full_buckets(hp_ctx *c, buckets *self) {
    while (self->buckets_started < self->bucket_count &&
           self->buckets[self->buckets_started].missing == 0) {
        bucket *full = &self->buckets[self->buckets_started++];
        if (full->staging.gpu)
            stage(c, self, full);
        else /* Nothing is left to overlap the last with, and the waiting thread runs it sooner. */
            full->call.is_deferred = self->buckets_started == self->bucket_count;
        group_start(c, self->group, &full->call, full->label.text);
    }
}

void buckets_add(hp_ctx *c, buckets *self, int64_t entry, span subtree, const tensor *sum) {
    bucket_slot *added = &self->slots[entry];
    int top = added->stack.depth;
    int additions = tree_push(&added->stack, subtree);
    if (additions == 0)
        start_level(c, added, top, sum);
    else if (sum)
        add_to_level(c, added, top - 1, sum);
    for (int level = top - 1; level > top - additions; level--) {
        tensor above = view_at(added, level);
        add_to_level(c, added, level - 1, &above);
    }
    if (subtree.first + subtree.count == self->assigned.range.first + self->assigned.range.count)
        added->home->missing--;
    all_reduce_full_buckets(c, self);
}

tensor *buckets_view_for(const buckets *self, int64_t entry, span subtree) {
    return subtree.first == self->assigned.range.first ? self->slots[entry].total : NULL;
}

bool buckets_end_step(hp_ctx *c, buckets *self) {
    all_reduce_full_buckets(c, self);
    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++)
        if (each->staging.gpu && group_wait(c, self->group, &each->call))
            staging_buffer_upload(c, &each->staging, 0, tensor_data(each->levels[0]),
                                  level_bytes(each));
    return group_wait(c, self->group, NULL);
}

tensor *buckets_total(const buckets *self, int64_t entry) {
    return self->slots[entry].total;
}
