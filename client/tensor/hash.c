/* Hashes a tensor block by block, passing floats through a buffer that stays in the cache. */
#include "tensor/hash.h"

#include "kernels/convert.h"
#include "tensor/transfer.h"

enum { BLOCK_FLOATS = 4096 };

/* Walks over a tensor's bytes. */
typedef struct block_reader {
    host_staging staged;
    const char *next;
    size_t left;
    bool has_floats;
    const void *block; /* the one last read */
    size_t block_bytes;
    uint32_t buffer[BLOCK_FLOATS];
} block_reader;

static void start_reading(hp_ctx *c, block_reader *self, const tensor *t) {
    self->staged = host_staging_begin(c, t, HOST_READ);
    self->next = self->staged.data;
    self->left = self->next ? tensor_local_bytes(t) : 0;
    self->has_floats = t->dtype == HP_FLOAT32 || t->dtype == HP_COMPLEX64;
}

static bool read_block(block_reader *self) {
    if (self->left == 0)
        return false;
    self->block = self->has_floats ? (const void *)self->buffer : self->next;
    self->block_bytes = self->left < sizeof self->buffer ? self->left : sizeof self->buffer;
    if (self->has_floats)
        convert_to_canonical_bits(self->buffer, (const float *)self->next,
                                  (int64_t)(self->block_bytes / sizeof(float)));
    self->next += self->block_bytes;
    self->left -= self->block_bytes;
    return true;
}

void tensor_hash_update(hp_ctx *c, XXH3_state_t *state, const tensor *t) {
    block_reader reader;
    for (start_reading(c, &reader, t); read_block(&reader);)
        XXH3_64bits_update(state, reader.block, reader.block_bytes);
    host_staging_end(c, &reader.staged);
}

uint64_t tensor_hash(hp_ctx *c, const tensor *t, uint64_t seed) {
    block_reader reader;
    for (start_reading(c, &reader, t); read_block(&reader);)
        seed = XXH3_64bits_withSeed(reader.block, reader.block_bytes, seed);
    host_staging_end(c, &reader.staged);
    return seed;
}
