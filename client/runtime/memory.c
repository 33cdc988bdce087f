/* The caching allocator: serves small blocks from free lists, and passes large ones to the
 * arena. */
#include "runtime/memory.h"

#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "runtime/context.h"

/* Under AddressSanitizer a reused block would hide a use after free. */
#ifdef __SANITIZE_ADDRESS__
enum { KEEP_SMALL_BLOCKS = false };
#else
enum { KEEP_SMALL_BLOCKS = true };
#endif

enum { LARGEST_SMALL = MEMORY_SMALL_STEP * (MEMORY_SMALL_CLASSES - 1), FIRST_CAPACITY = 16 };
static const size_t LARGEST_REQUEST = (size_t)1 << 46;

/* The header of a small block. As in the arena, the size is the word just before the caller's
 * memory. */
typedef struct small_block {
    struct small_block *next_free;
    size_t bytes;
} small_block;

static void *allocate_small(allocator *self, size_t bytes) {
    size_t size_class = (bytes + MEMORY_SMALL_STEP - 1) / MEMORY_SMALL_STEP;
    small_block *block = self->free_small[size_class];
    if (block) {
        self->free_small[size_class] = block->next_free;
        return block + 1;
    }
    self->system_requests++;
    block = malloc(sizeof *block + size_class * MEMORY_SMALL_STEP);
    if (!block)
        return NULL;
    block->bytes = size_class * MEMORY_SMALL_STEP;
    return block + 1;
}

static void *allocate_large(allocator *self, size_t bytes) {
    if (bytes > LARGEST_REQUEST)
        return NULL;
    void *memory = arena_allocate(&self->large, bytes);
    if (memory)
        return memory;
    self->system_requests++;
    return arena_grow(&self->large, bytes) ? arena_allocate(&self->large, bytes) : NULL;
}

static size_t size_of_block(const void *memory) {
    return ((const size_t *)memory)[-1];
}

void memory_count(allocator *self, int64_t bytes) {
    self->bytes += (size_t)bytes;
    if (self->bytes > self->peak_bytes)
        self->peak_bytes = self->bytes;
}

void *memory_allocate(hp_ctx *c, size_t bytes) {
    allocator *self = &c->memory;
    void *memory = NULL;
    if (self->fail_countdown == 0 || --self->fail_countdown > 0)
        memory = bytes <= LARGEST_SMALL ? allocate_small(self, bytes) : allocate_large(self, bytes);
    if (!memory) {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory: asked for %s with %s in use",
                      phrase_bytes((double)bytes).text, phrase_bytes((double)self->bytes).text);
        return NULL;
    }
    memory_count(self, (int64_t)size_of_block(memory));
    return memory;
}

void *memory_array(hp_ctx *c, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        bytes = SIZE_MAX;
    void *memory = memory_allocate(c, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

char *memory_copy_text(hp_ctx *c, const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = memory_allocate(c, bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void *memory_make_room(hp_ctx *c, void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity)
        return items;
    size_t grown = array_grown_capacity(*capacity, FIRST_CAPACITY);
    void *moved = memory_allocate(c, grown * size);
    if (!moved)
        return NULL;
    if (items)
        memcpy(moved, items, count * size);
    memory_free(c, items);
    *capacity = grown;
    return moved;
}

void memory_free(hp_ctx *c, void *memory) {
    if (!memory)
        return;
    allocator *self = &c->memory;
    size_t bytes = size_of_block(memory);
    small_block *block = (small_block *)memory - 1;
    self->bytes -= bytes;
    if (bytes > LARGEST_SMALL) {
        arena_free(&self->large, memory);
    } else if (KEEP_SMALL_BLOCKS) {
        block->next_free = self->free_small[bytes / MEMORY_SMALL_STEP];
        self->free_small[bytes / MEMORY_SMALL_STEP] = block;
    } else {
        free(block);
    }
}

void memory_destroy(allocator *self) {
    for (size_t size_class = 0; size_class < MEMORY_SMALL_CLASSES; size_class++) {
        while (self->free_small[size_class]) {
            small_block *block = self->free_small[size_class];
            self->free_small[size_class] = block->next_free;
            free(block);
        }
    }
    arena_destroy(&self->large);
}
