/* Derives the keys of random draws. */
#include "runtime/random.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/context.h"

enum { NO_STEP = -1 };

module_path *module_path_create(hp_ctx *c, const module_path *parent, const char *name) {
    const char *above = parent ? parent->text : "";
    const char *own = name ? name : "";
    size_t size = strlen(above) + strlen(".") + strlen(own) + 1;
    module_path *created = object_create(c, sizeof *created + size, NULL);
    if (created)
        snprintf(created->text, size, "%s%s%s", above, *above && *own ? "." : "", own);
    return created;
}

void random_enter_stream(hp_ctx *c, int64_t step, int64_t micro_batch) {
    const int64_t position[] = {step, micro_batch};
    c->random.stream = XXH3_64bits_withSeed(position, sizeof position, c->random.seed);
    c->random.stream_serial++;
}

void random_resume(hp_ctx *c, const random_state *earlier) {
    c->random.stream = XXH3_64bits(&earlier->stream, sizeof earlier->stream);
    c->random.stream_serial++;
}

void hp_ctx_set_seed(hp_ctx *c, uint64_t seed) {
    if (!c)
        return;
    c->random.seed = seed;
    random_enter_stream(c, NO_STEP, 0);
}

uint64_t random_next_key(hp_ctx *c) {
    module_path *drawing = c->mode.path;
    if (drawing->stream_serial != c->random.stream_serial) {
        drawing->stream_serial = c->random.stream_serial;
        drawing->draws = 0;
    }
    uint64_t path_key =
        XXH3_64bits_withSeed(drawing->text, strlen(drawing->text), c->random.stream);
    return random_bits(path_key, drawing->draws++);
}

uint64_t random_key_for_name(const hp_ctx *c, const char *name) {
    return XXH3_64bits_withSeed(name, strlen(name), c->random.seed);
}
