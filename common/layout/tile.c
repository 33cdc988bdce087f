/* Intersects tiles a dimension at a time, and maps a tile's elements to the whole tensor's. */
#include "common/layout/tile.h"

tile tile_whole(const int64_t *sizes, int rank) {
    tile whole = {.rank = rank};
    for (int dimension = 0; dimension < rank; dimension++)
        whole.stripes[dimension] = (stripe){
            .blocks = 1, .block_length = sizes[dimension], .start = 0, .count = sizes[dimension]};
    return whole;
}

static int64_t local_size(const stripe *held) {
    return held->blocks * held->count;
}

int64_t tile_count(const tile *self) {
    int64_t count = 1;
    for (int dimension = 0; dimension < self->rank; dimension++)
        count *= local_size(&self->stripes[dimension]);
    return count;
}

typedef struct overlap_visit {
    const tile *a;
    const tile *b;
    int last_cut; /* both tiles are whole in the dimensions after this one */
    int64_t unit; /* the elements that those dimensions span */
    tile_visitor *visit;
    void *user;
} overlap_visit;

/* `outer_a` and `outer_b` number the place that the earlier dimensions have chosen in each. */
static bool visit_from(const overlap_visit *self, int dimension, int64_t outer_a, int64_t outer_b) {
    const stripe *a = &self->a->stripes[dimension];
    const stripe *b = &self->b->stripes[dimension];
    bool goes_on = true;
    for (int64_t block_a = 0, block_b = 0; goes_on && block_a < a->blocks && block_b < b->blocks;) {
        int64_t start_a = block_a * a->block_length + a->start;
        int64_t start_b = block_b * b->block_length + b->start;
        int64_t start = max_i64(start_a, start_b);
        int64_t count = min_i64(start_a + a->count, start_b + b->count) - start;
        int64_t in_a = outer_a * local_size(a) + block_a * a->count + start - start_a;
        int64_t in_b = outer_b * local_size(b) + block_b * b->count + start - start_b;
        if (dimension == self->last_cut && count > 0)
            goes_on =
                self->visit(self->user, in_a * self->unit, in_b * self->unit, count * self->unit);
        for (int64_t i = 0; goes_on && dimension < self->last_cut && i < count; i++)
            goes_on = visit_from(self, dimension + 1, in_a + i, in_b + i);
        if (start_a + a->count < start_b + b->count)
            block_a++;
        else
            block_b++;
    }
    return goes_on;
}

static bool is_whole(const stripe *held) {
    return held->count == held->block_length;
}

bool tile_visit_overlap(const tile *a, const tile *b, tile_visitor *visit, void *user) {
    if (tile_count(a) == 0 || tile_count(b) == 0)
        return true;
    overlap_visit self = {
        .a = a, .b = b, .last_cut = a->rank - 1, .unit = 1, .visit = visit, .user = user};
    while (self.last_cut >= 0 && is_whole(&a->stripes[self.last_cut]) &&
           is_whole(&b->stripes[self.last_cut]))
        self.unit *= local_size(&a->stripes[self.last_cut--]);
    return self.last_cut < 0 ? visit(user, 0, 0, self.unit) : visit_from(&self, 0, 0, 0);
}

tile_run tile_run_from(const tile *self, int64_t first) {
    tile_run run = {.count = 1};
    int64_t stride = 1;
    bool is_unbroken = true;
    for (int dimension = self->rank; dimension-- > 0;) {
        const stripe *held = &self->stripes[dimension];
        int64_t index = first % (held->blocks * held->count);
        first /= held->blocks * held->count;
        bool is_whole = held->count == held->block_length;
        if (is_unbroken)
            run.count += stride * ((is_whole ? held->blocks * held->count - index
                                             : held->count - index % held->count) -
                                   1);
        is_unbroken = is_unbroken && is_whole;
        run.whole_first +=
            stride * (index / held->count * held->block_length + held->start + index % held->count);
        stride *= held->blocks * held->block_length;
    }
    return run;
}
