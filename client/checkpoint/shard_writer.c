/* Lays a worker's tiles out as a safetensors file, without copying them unless it is asked to or
 * they are on a GPU. */
#include "checkpoint/shard_writer.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/launcher_signal.h"
#include "tensor/copy.h"
#include "tensor/transfer.h"

static const size_t BYTES_BETWEEN_SIGNALS = 4 * MIB;

/* A new reference to a tensor in host memory with the elements of this worker's part of `own`. */
static tensor *hold_on_host(hp_ctx *c, tensor *own, bool copies) {
    if (tensor_is_on_gpu(own))
        return tensor_to(c, own, &cpu_device);
    tensor local = tensor_local(own);
    return copies ? tensor_clone(c, &local, local.dtype) : object_retain(own);
}

bool shard_writer_init(hp_ctx *c, shard_writer *self, const state_list *state,
                       const mesh_location *held_at, bool copies) {
    self->segments = memory_array(c, state->count + 1, sizeof *self->segments);
    if (!self->segments)
        return false;
    self->count = 1;
    safetensors_header header = {0};
    for (const state_item *entry = state->items; entry < state->items + state->count; entry++) {
        if (!entry->own)
            continue;
        if (entry->own->storage->is_uninitialized)
            ctx_set_error(c, HP_ERROR_STATE, "%s has no values to save", entry->name);
        tensor local = tensor_local(entry->own);
        tensor *owner = hold_on_host(c, entry->own, copies);
        if (!owner)
            break;
        tile own = held_at ? state_tile_at(entry->like, held_at) : tensor_tile(entry->like);
        shard_header_add(&header, entry->name, local.dtype, &own);
        self->segments[self->count++] = (shard_segment){
            .owner = owner, .data = tensor_host_data(c, owner), .bytes = tensor_bytes(&local)};
    }
    self->header = safetensors_header_finish(&header, &self->segments[0].bytes);
    self->segments[0].data = self->header;
    if (!self->header)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a shard's header");
    return ctx_ok(c);
}

void shard_writer_destroy(hp_ctx *c, shard_writer *self) {
    for (size_t i = 0; i < self->count; i++)
        object_release(c, self->segments[i].owner);
    free(self->header);
    memory_free(c, self->segments);
}

bool shard_writer_measure(const shard_writer *self, shard_record *out, failure *why) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return FAIL(why, "out of memory for a checksum");
    XXH3_64bits_reset(state);
    out->bytes = 0;
    for (size_t i = 0; i < self->count; i++) {
        XXH3_64bits_update(state, self->segments[i].data, self->segments[i].bytes);
        out->bytes += (int64_t)self->segments[i].bytes;
    }
    out->hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return true;
}

void shard_writer_read(const shard_writer *self, span wanted, char *out) {
    int64_t start = 0;
    for (const shard_segment *each = self->segments; each < self->segments + self->count;
         start += (int64_t)(each++)->bytes) {
        int64_t first = max_i64(start, wanted.first);
        int64_t end = min_i64(start + (int64_t)each->bytes, wanted.first + wanted.count);
        if (first < end)
            memcpy(out + (first - wanted.first), each->data + (first - start),
                   (size_t)(end - first));
    }
}

void shard_writer_write(const shard_writer *self, size_t segment, output_file *file) {
    const shard_segment *written = &self->segments[segment];
    for (size_t done = 0; done < written->bytes; done += BYTES_BETWEEN_SIGNALS) {
        size_t left = written->bytes - done;
        output_write(file, written->data + done,
                     left < BYTES_BETWEEN_SIGNALS ? left : BYTES_BETWEEN_SIGNALS);
        launcher_signal_progress();
    }
}
