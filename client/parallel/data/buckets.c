/* Keeps a stack of partial sums for every bucket. */
#include "parallel/data/buckets.h"

#include "comm/job/group.h"
#include "common/reduce/reduce.h"
#include "parallel/data/shared_tensor.h"

/* Large enough to hide a reduction's round trips, small enough that the last is soon done. */
static const int64_t BUCKET_BYTES = 4 * MIB;
enum { ALIGNED_ELEMENTS = 16 };

typedef struct bucket {
    collective call;
    phrase label;
    spec spec;
    tensor *levels[TREE_MAX_SUBTREES]; /* the stack; the total comes back to the bottom one */
    void *sums[TREE_MAX_SUBTREES];     /* their data */
    int64_t entry_count;
    int64_t missing; /* entries whose last term is still to come */
} bucket;

typedef struct slot {
    bucket *home;
    int64_t offset;
    tensor *total;
    tree_stack stack;
} slot;

struct buckets {
    object base;
    assignment assigned;
    hp_group *teams;
    slot *slots;
    int64_t slot_count;
    bucket *buckets;
    int64_t bucket_count;
    int64_t buckets_sent;
};

static void finalize(hp_ctx *c, void *object_pointer) {
    buckets *self = object_pointer;
    for (int64_t i = 0; i < self->slot_count; i++)
        object_release(c, self->slots[i].total);
    for (int64_t i = 0; i < self->bucket_count; i++)
        for (int level = 0; level < TREE_MAX_SUBTREES; level++)
            object_release(c, self->buckets[i].levels[level]);
    memory_free(c, self->slots);
    memory_free(c, self->buckets);
}

/* A sum that sinks at once is added from where it is, so it needs no level of its own. */
int buckets_count_levels(const assignment *assigned) {
    tree_stack stack = {.terms = assigned->micro_batches};
    int levels = 1;
    for (int64_t round = 0; round < assigned->rounds; round++) {
        span subtrees[TREE_MAX_SUBTREES];
        int count = tree_split(deal_round(assigned, round), assigned->micro_batches, subtrees);
        for (int i = 0; i < count; i++) {
            tree_push(&stack, subtrees[i]);
            if (stack.depth > levels)
                levels = stack.depth;
        }
    }
    return levels;
}

/* Gives each entry its bucket and offset. With `self->buckets` NULL, only counts the buckets. */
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

static void allocate_levels(hp_ctx *c, buckets *self) {
    int levels = buckets_count_levels(&self->assigned);
    for (int64_t i = 0; i < self->bucket_count && ctx_ok(c); i++) {
        bucket *home = &self->buckets[i];
        for (int level = 0; level < levels; level++) {
            home->levels[level] = (self->teams ? shared_tensor_create : tensor_create_zeros)(
                c, home->spec.dtype, &home->spec.shape);
            home->sums[level] = tensor_host_data_or_null(c, home->levels[level]);
        }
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
                        const assignment *assigned, hp_group *teams) {
    buckets *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->assigned = *assigned;
    self->teams = teams;
    build(c, self, entries, count);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

void buckets_begin_step(buckets *self) {
    for (int64_t i = 0; i < self->slot_count; i++) {
        self->slots[i].stack.terms = self->assigned.micro_batches;
        self->slots[i].stack.depth = 0;
    }
    for (int64_t i = 0; i < self->bucket_count; i++)
        self->buckets[i].missing =
            self->assigned.share.count > 0 ? self->buckets[i].entry_count : 0;
    self->buckets_sent = 0;
}

typedef struct addition {
    hp_dtype dtype;
    char *sum;
    const char *term;
} addition;

static void add_piece(const void *arguments, piece part) {
    const addition *a = arguments;
    size_t skipped = (size_t)part.begin * dtype_size(a->dtype);
    reduce_add(a->dtype, a->sum + skipped, a->term + skipped, (size_t)(part.end - part.begin));
}

static char *place_at(const slot *entry, int level) {
    return (char *)entry->home->sums[level] +
           (size_t)entry->offset * dtype_size(entry->total->dtype);
}

static void add_to_level(hp_ctx *c, const slot *entry, int level, const void *term) {
    pool_for(c, add_piece,
             &(addition){.dtype = entry->total->dtype, .sum = place_at(entry, level), .term = term},
             tensor_count(entry->total), POOL_GRAIN);
}

/* An absent term is negative zero, which leaves every number that it is added to as it was. */
static void start_level(hp_ctx *c, const slot *entry, int level, const tensor *sum) {
    storage holder;
    tensor place =
        tensor_over(&holder, place_at(entry, level), entry->total->dtype, &entry->total->shape);
    if (sum && tensor_host_data(c, sum) == place_at(entry, level))
        return;
    if (sum) {
        tensor local = tensor_local(sum);
        tensor_copy(c, &place, &local);
    } else {
        tensor_fill(c, &place, -0.0);
    }
}

/* Every worker sends its buckets in the same order, whatever order they filled in. */
static void send_full_buckets(hp_ctx *c, buckets *self) {
    while (self->buckets_sent < self->bucket_count &&
           self->buckets[self->buckets_sent].missing == 0) {
        bucket *full = &self->buckets[self->buckets_sent++];
        group_start(c, self->teams, &full->call, full->label.text);
    }
}

void buckets_add(hp_ctx *c, buckets *self, int64_t entry, span subtree, const tensor *sum) {
    slot *added = &self->slots[entry];
    int top = added->stack.depth;
    int additions = tree_push(&added->stack, subtree);
    if (additions == 0)
        start_level(c, added, top, sum);
    else if (sum)
        add_to_level(c, added, top - 1, tensor_host_data(c, sum));
    for (int level = top - 1; level > top - additions; level--)
        add_to_level(c, added, level - 1, place_at(added, level));
    if (subtree.first + subtree.count == self->assigned.share.first + self->assigned.share.count)
        added->home->missing--;
    send_full_buckets(c, self);
}

tensor *buckets_place_for(const buckets *self, int64_t entry, span subtree) {
    return subtree.first == self->assigned.share.first ? self->slots[entry].total : NULL;
}

bool buckets_end_step(hp_ctx *c, buckets *self) {
    send_full_buckets(c, self);
    return group_await(c, self->teams, NULL);
}

tensor *buckets_total(const buckets *self, int64_t entry) {
    return self->slots[entry].total;
}
