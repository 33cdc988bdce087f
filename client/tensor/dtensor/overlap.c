/* Copies, packs and unpacks the overlap of two tiles, by walking the boxes that they share. */
#include "tensor/dtensor/overlap.h"

/* Indices of one dimension that two stripes share, and where they begin in each. */
typedef struct shared_range {
    int64_t count;
    int64_t firsts[2];
} shared_range;

/* Finds the next range that two stripes share, with `blocks` as the cursor. False at the end. */
static bool next_shared_range(const stripe *a, const stripe *b, int64_t blocks[2],
                              shared_range *out) {
    while (a->count > 0 && b->count > 0 && blocks[0] < a->blocks && blocks[1] < b->blocks) {
        int64_t a_start = blocks[0] * a->block_length + a->start;
        int64_t b_start = blocks[1] * b->block_length + b->start;
        int64_t start = max_i64(a_start, b_start);
        *out = (shared_range){.count = min_i64(a_start + a->count, b_start + b->count) - start,
                              .firsts = {blocks[0] * a->count + start - a_start,
                                         blocks[1] * b->count + start - b_start}};
        blocks[a_start + a->count > b_start + b->count]++;
        if (out->count > 0)
            return true;
    }
    return false;
}

int64_t overlap_count(const tile *a, const tile *b) {
    int64_t count = 1;
    for (int dimension = 0; dimension < a->rank; dimension++) {
        int64_t shared = 0;
        int64_t blocks[2] = {0};
        for (shared_range found;
             next_shared_range(&a->stripes[dimension], &b->stripes[dimension], blocks, &found);)
            shared += found.count;
        count *= shared;
    }
    return count;
}

typedef struct box_walk {
    hp_ctx *c;
    const tile *tiles[2];
    tensor boxes[2]; /* the current box, as a view of each local tensor that there is */
    void (*visit)(struct box_walk *self);
    char *buffer; /* where the next box goes */
    /* Where the next box would lie in the first tensor, if that is packed; -1 once a box did
     * not. */
    int64_t expected;
} box_walk;

static void walk_from(box_walk *self, int dimension) {
    if (dimension == self->tiles[0]->rank) {
        self->visit(self);
        return;
    }
    int64_t blocks[2] = {0};
    for (shared_range found;
         next_shared_range(&self->tiles[0]->stripes[dimension], &self->tiles[1]->stripes[dimension],
                           blocks, &found);) {
        for (int side = 0; side < 2; side++) {
            self->boxes[side].shape.sizes[dimension] = found.count;
            self->boxes[side].offset += found.firsts[side] * self->boxes[side].strides[dimension];
        }
        walk_from(self, dimension + 1);
        for (int side = 0; side < 2; side++)
            self->boxes[side].offset -= found.firsts[side] * self->boxes[side].strides[dimension];
    }
}

static void copy_box(box_walk *self) {
    tensor_copy(self->c, &self->boxes[0], &self->boxes[1]);
}

void overlap_copy(hp_ctx *c, const tensor *target, const tile *to, const tensor *source,
                  const tile *from) {
    walk_from(
        &(box_walk){.c = c, .tiles = {to, from}, .boxes = {*target, *source}, .visit = copy_box},
        0);
}

static tensor next_in_buffer(box_walk *self, storage *holder) {
    tensor packed_box =
        tensor_over(holder, self->buffer, self->boxes[0].dtype, &self->boxes[0].shape);
    self->buffer += tensor_bytes(&packed_box);
    return packed_box;
}

static void pack_box(box_walk *self) {
    storage holder;
    tensor packed_box = next_in_buffer(self, &holder);
    tensor_copy(self->c, &packed_box, &self->boxes[0]);
}

static void unpack_box(box_walk *self) {
    storage holder;
    tensor packed_box = next_in_buffer(self, &holder);
    tensor_copy(self->c, &self->boxes[0], &packed_box);
}

void overlap_pack(hp_ctx *c, void *buffer, const tensor *local, const tile *own,
                  const tile *other) {
    walk_from(
        &(box_walk){
            .c = c, .tiles = {own, other}, .boxes = {*local}, .visit = pack_box, .buffer = buffer},
        0);
}

void overlap_unpack(hp_ctx *c, const void *buffer, const tensor *local, const tile *own,
                    const tile *other) {
    walk_from(&(box_walk){.c = c,
                          .tiles = {own, other},
                          .boxes = {*local},
                          .visit = unpack_box,
                          .buffer = (char *)buffer},
              0);
}

static void check_box(box_walk *self) {
    const tensor *box = &self->boxes[0];
    bool is_there = self->expected == box->offset && tensor_is_row_major(box);
    self->expected = is_there ? self->expected + tensor_count(box) : -1;
}

bool overlap_is_packed(const tensor *local, const tile *own, const tile *other, int64_t skipped) {
    box_walk self = {.tiles = {own, other},
                     .boxes = {*local},
                     .visit = check_box,
                     .expected = local->offset + skipped};
    walk_from(&self, 0);
    return self.expected >= 0;
}
