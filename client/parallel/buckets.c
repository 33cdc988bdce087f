/* Keeps a stack of partial sums for every bucket. */
#include "parallel/buckets.h"

#include "comm/job.h"
#include "common/reduce.h"
#include "parallel/shared_tensor.h"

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
    int64_t missing; /* entries without a term in this micro-batch */
} bucket;

/* An entry's elements are followed by one that counts its terms, and is summed along with them. */
typedef struct slot {
    bucket *home;
    int64_t offset;
    tensor *total;
    bool has_term;
} slot;

struct buckets {
    object base;
    span share;
    slot *slots;
    int64_t slot_count;
    bucket *buckets;
    int64_t bucket_count;

    tree_stack stack;
    int64_t terms_begun;
    int level;     /* where the current term is pushed */
    int additions; /* and how many levels it then sinks */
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

void buckets_begin_step(buckets *self) {
    self->stack.depth = 0;
    self->terms_begun = 0;
    self->buckets_sent = 0;
}

static void push_term(buckets *self) {
    self->level = self->stack.depth;
    self->additions = tree_push(&self->stack, (span){self->share.first + self->terms_begun++, 1});
}

/* A term that sinks at once is added from where it is, so it needs no level of its own. */
static int count_levels(buckets *self) {
    int levels = 1;
    while (self->terms_begun < self->share.count) {
        push_term(self);
        if (self->stack.depth > levels)
            levels = self->stack.depth;
    }
    return levels;
}

int buckets_count_levels(int64_t terms, span share) {
    return count_levels(&(buckets){.share = share, .stack.terms = terms});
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
        filled += round_up(shape_count(&entries[i].spec.shape) + 1, ALIGNED_ELEMENTS);
        if (!self->buckets)
            continue;
        bucket *home = &self->buckets[made - 1];
        self->slots[i].home = home;
        home->entry_count++;
        home->spec = (spec){dtype, {1, {filled}}};
        home->label = phrase_format("%s", entries[i].name);
    }
    return made;
}

static void allocate_levels(hp_ctx *c, buckets *self) {
    int levels = count_levels(self);
    for (int64_t i = 0; i < self->bucket_count && ctx_ok(c); i++) {
        bucket *home = &self->buckets[i];
        for (int level = 0; level < levels; level++) {
            home->levels[level] = shared_tensor_create(c, home->spec.dtype, &home->spec.shape);
            home->sums[level] = tensor_data_or_null(home->levels[level]);
        }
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

buckets *buckets_create(hp_ctx *c, const bucket_entry *entries, int64_t count, int64_t terms,
                        span share) {
    buckets *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->share = share;
    self->stack.terms = terms;
    build(c, self, entries, count);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

void buckets_begin_term(buckets *self) {
    push_term(self);
    for (int64_t i = 0; i < self->slot_count; i++)
        self->slots[i].has_term = false;
    for (int64_t i = 0; i < self->bucket_count; i++)
        self->buckets[i].missing = self->buckets[i].entry_count;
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

static char *place_at(const slot *entry, int level, int64_t element) {
    return (char *)entry->home->sums[level] +
           (size_t)(entry->offset + element) * dtype_size(entry->total->dtype);
}

static void add_to_level(hp_ctx *c, const slot *entry, int level, const void *term, int64_t count) {
    pool_for(c, add_piece, &(addition){entry->total->dtype, place_at(entry, level, 0), term}, count,
             POOL_GRAIN);
}

static strip counter_at(const slot *entry, int level) {
    return (strip){place_at(entry, level, tensor_count(entry->total)), 1, entry->total->dtype};
}

static double read_counter(const slot *entry, int level) {
    double terms;
    convert_strip((strip){&terms, 1, HP_FLOAT64}, counter_at(entry, level), 1);
    return terms;
}

static void write_counter(const slot *entry, int level, double terms) {
    convert_strip(counter_at(entry, level), (strip){&terms, 1, HP_FLOAT64}, 1);
}

/* An absent term is negative zero, which leaves every number that it is added to as it was. */
static void start_level(hp_ctx *c, const slot *entry, int level, const tensor *term) {
    storage holder;
    tensor place =
        tensor_over(&holder, place_at(entry, level, 0), entry->total->dtype, &entry->total->shape);
    if (term)
        tensor_copy(c, &place, term);
    else
        tensor_fill(c, &place, -0.0);
    write_counter(entry, level, term ? 1 : 0);
}

static void join_level(hp_ctx *c, const slot *entry, int level, tensor *term) {
    tensor *dense = tensor_dense(c, term, entry->total->dtype);
    if (!dense)
        return;
    add_to_level(c, entry, level, tensor_data(dense), tensor_count(dense));
    write_counter(entry, level, read_counter(entry, level) + 1);
    object_release(c, dense);
}

/* Every worker sends its buckets in the same order, whatever order they filled in. */
static void send_full_buckets(hp_ctx *c, buckets *self) {
    while (self->terms_begun == self->share.count && self->buckets_sent < self->bucket_count &&
           self->buckets[self->buckets_sent].missing == 0) {
        bucket *full = &self->buckets[self->buckets_sent++];
        job_start_sum(c, &full->call, full->label.text, full->spec.dtype, full->spec.shape.sizes[0],
                      self->stack.terms);
    }
}

void buckets_add(hp_ctx *c, buckets *self, int64_t entry, tensor *term) {
    slot *added = &self->slots[entry];
    if (self->additions == 0)
        start_level(c, added, self->level, term);
    else if (term)
        join_level(c, added, self->level - 1, term);
    for (int level = self->level - 1; level > self->level - self->additions; level--)
        add_to_level(c, added, level - 1, place_at(added, level, 0),
                     tensor_count(added->total) + 1);
    added->has_term = true;
    added->home->missing--;
    send_full_buckets(c, self);
}

void buckets_end_term(hp_ctx *c, buckets *self) {
    for (int64_t entry = self->slot_count; entry-- > 0 && ctx_ok(c);)
        if (!self->slots[entry].has_term)
            buckets_add(c, self, entry, NULL);
}

void buckets_end_step(hp_ctx *c, buckets *self) {
    send_full_buckets(c, self);
}

tensor *buckets_total(const buckets *self, int64_t entry) {
    return read_counter(&self->slots[entry], 0) > 0 ? self->slots[entry].total : NULL;
}
