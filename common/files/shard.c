/* Verifies a checkpoint's shards, and reads any tile from them. A shard holds at most one tile of
 * each tensor, and its safetensors metadata says which. */
#include "common/files/shard.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"

/* Whole tensors are read in batches of about this, so that small ones do not each cost a pass over
 * all headers. */
static const size_t BATCH_BYTES = 64 * MIB;

file_path shard_path(const char *folder, size_t index) {
    return path_in(folder, phrase_format("shard-%05zu.safetensors", index).text);
}

static file_path metadata_key(const char *name) {
    return path_format("tile/%s", name);
}

void shard_header_add(safetensors_header *header, const char *name, int dtype, const tile *part) {
    int64_t sizes[LAYOUT_MAX_DIMENSIONS];
    json_t *stripes = json_array();
    for (int dimension = 0; dimension < part->rank; dimension++) {
        const stripe *held = &part->stripes[dimension];
        sizes[dimension] = held->blocks * held->count;
        json_array_append_new(stripes, json_pack("[III]", (json_int_t)held->blocks,
                                                 (json_int_t)held->start, (json_int_t)held->count));
    }
    char *text =
        json_array_size(stripes) == (size_t)part->rank ? json_dumps(stripes, JSON_COMPACT) : NULL;
    safetensors_header_add(header, name, dtype, sizes, part->rank);
    if (text)
        safetensors_header_set_metadata(header, metadata_key(name).text, text);
    else
        header->lacks_memory = true;
    free(text);
    json_decref(stripes);
}

static bool parse_stripe(json_t *numbers, int64_t size, stripe *out) {
    json_int_t blocks;
    json_int_t start;
    json_int_t count;
    if (json_unpack(numbers, "[III!]", &blocks, &start, &count) != 0 || blocks < 1 ||
        size % blocks != 0 || start < 0 || count < 0 || count > size / blocks - start)
        return false;
    *out =
        (stripe){.blocks = blocks, .block_length = size / blocks, .start = start, .count = count};
    return true;
}

static bool parse_tile(const safetensors *shard, const char *name, const tensor_info *whole,
                       tile *out) {
    const char *text = json_string_value(json_object_get(shard->metadata, metadata_key(name).text));
    json_t *stripes = text ? json_loads(text, 0, NULL) : NULL;
    bool is_sound = json_is_array(stripes) && json_array_size(stripes) == (size_t)whole->rank;
    out->rank = whole->rank;
    for (int dimension = 0; is_sound && dimension < whole->rank; dimension++)
        is_sound = parse_stripe(json_array_get(stripes, (size_t)dimension), whole->sizes[dimension],
                                &out->stripes[dimension]);
    json_decref(stripes);
    return is_sound;
}

void shards_hold(manifest *self) {
    size_t count = json_array_size(self->shards);
    self->held_shards = calloc(count + 1, sizeof *self->held_shards);
    while (self->held_shards && self->held_count < count) {
        file_path path = shard_path(self->folder.text, self->held_count);
        int descriptor = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (descriptor < 0)
            return;
        self->held_shards[self->held_count++] = descriptor;
    }
}

/* An error names the shard's own path, also if that is gone and the held file is tried. */
static bool open_shard(const manifest *self, size_t index, safetensors *out, failure *why) {
    if (safetensors_open(out, shard_path(self->folder.text, index).text, why))
        return true;
    if (index >= self->held_count)
        return false;
    safetensors_close(out);
    return safetensors_open(out, path_format("/proc/self/fd/%d", self->held_shards[index]).text,
                            &(failure){""});
}

bool shard_verify(const manifest *self, size_t index, failure *why) {
    return shard_verify_file(shard_path(self->folder.text, index).text, manifest_shard(self, index),
                             why);
}

bool shard_verify_file(const char *path, shard_record expected, failure *why) {
    input_file file;
    uint64_t hash = 0;
    bool is_sound = input_open(&file, path, why);
    if (is_sound && file.size != expected.bytes)
        is_sound = FAIL(why, "%s has %" PRId64 " bytes, where %" PRId64 " were written", file.path,
                        file.size, expected.bytes);
    is_sound = is_sound && input_hash(&file, 0, file.size, &hash, why) &&
               (hash == expected.hash || FAIL(why, "%s does not match its checksum", file.path));
    input_close(&file);
    return is_sound;
}

typedef struct tile_reader {
    const input_file *file;
    int64_t offset;
    int64_t element_bytes;
    tile_request *request;
    failure *why;
} tile_reader;

static bool read_run(void *user, int64_t stored_first, int64_t wanted_first, int64_t count) {
    const tile_reader *self = user;
    self->request->filled += count;
    return input_read(self->file, self->offset + stored_first * self->element_bytes,
                      (char *)self->request->into + wanted_first * self->element_bytes,
                      (size_t)(count * self->element_bytes), self->why);
}

static bool read_from(const manifest *self, const safetensors *shard, tile_request *request,
                      failure *why) {
    stored_tensor found;
    tensor_info whole;
    tile stored;
    if (!safetensors_find(shard, request->name, &found))
        return true;
    if (!manifest_find(self, request->name, &whole) || found.info.dtype != whole.dtype ||
        !parse_tile(shard, request->name, &whole, &stored) ||
        tile_count(&stored) != found.info.count)
        return FAIL(why, "%s does not hold %s as its manifest describes it", shard->file.path,
                    request->name);
    tile_reader how = {.file = &shard->file,
                       .offset = found.offset,
                       .element_bytes = (int64_t)dtype_size(whole.dtype),
                       .request = request,
                       .why = why};
    return tile_visit_overlap(&stored, &request->part, read_run, &how);
}

bool shards_read(const manifest *self, tile_request *requests, size_t count, failure *why) {
    bool is_read = true;
    for (size_t index = 0; is_read && index < json_array_size(self->shards); index++) {
        safetensors shard;
        is_read = open_shard(self, index, &shard, why);
        for (size_t i = 0; is_read && i < count; i++)
            is_read = read_from(self, &shard, &requests[i], why);
        safetensors_close(&shard);
    }
    for (size_t i = 0; is_read && i < count; i++)
        if (requests[i].filled != tile_count(&requests[i].part))
            return FAIL(why, "the shards of %s do not make up %s", self->folder.text,
                        requests[i].name);
    return is_read;
}

static size_t whole_bytes(const manifest *self, const char *name, tile *whole) {
    tensor_info form;
    manifest_find(self, name, &form);
    *whole = tile_whole(form.sizes, form.rank);
    return (size_t)form.count * dtype_size(form.dtype);
}

bool shards_read_whole(const manifest *self, const char *const *names, size_t count,
                       whole_visitor *visit, void *user, failure *why) {
    tile_request *batch = calloc(count + 1, sizeof *batch);
    bool goes_on = batch || FAIL(why, "out of memory to read %s", self->folder.text);
    for (size_t next = 0; goes_on && next < count;) {
        size_t size = 0;
        for (size_t bytes = 0; goes_on && next < count && bytes < BATCH_BYTES; size++) {
            batch[size] = (tile_request){.name = names[next++]};
            size_t own = whole_bytes(self, batch[size].name, &batch[size].part);
            batch[size].into = malloc(own + 1);
            goes_on = batch[size].into || FAIL(why, "out of memory for %s", batch[size].name);
            bytes += own;
        }
        goes_on = goes_on && shards_read(self, batch, size, why);
        for (tile_request *each = batch; each < batch + size; each++) {
            size_t bytes = whole_bytes(self, each->name, &each->part);
            goes_on = goes_on && visit(user, each->name, each->into, bytes);
            free(each->into);
        }
    }
    free(batch);
    return goes_on;
}
