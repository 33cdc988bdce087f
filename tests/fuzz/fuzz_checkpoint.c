/* A manifest and two shards, merged as hpctl does it and loaded as a worker does. The checksums are
 * made to fit, as they would otherwise refuse every input. */
#include <jansson.h>
#include <xxhash.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/shard.h"
#include "fuzz.h"
#include "hp/hp.h"

#define CHECKPOINT "step-00000002-1"
enum { SHARDS = 2, MOST_TENSORS = 16 };

static bool write_files(scratch_part rest, const char *folder) {
    scratch_part text = scratch_take(&rest);
    shard_record shards[SHARDS];
    for (size_t i = 0; i < SHARDS; i++) {
        scratch_part shard = scratch_take(&rest);
        scratch_write(shard_path(CHECKPOINT, i).text, shard.data, shard.size);
        shards[i] = (shard_record){.bytes = (int64_t)shard.size,
                                   .hash = XXH3_64bits(shard.data, shard.size)};
    }
    json_t *keys = json_loadb((const char *)text.data, text.size, 0, NULL);
    bool is_written = json_is_object(keys) && manifest_write(path_in(folder, MANIFEST_NAME).text,
                                                             keys, shards, SHARDS, &(failure){""});
    json_decref(keys);
    return is_written;
}

static bool touch(void *sum, const char *name, const void *data, size_t bytes) {
    (void)name;
    *(uint64_t *)sum += XXH3_64bits(data, bytes);
    return true;
}

static void merge(const char *folder) {
    manifest found;
    failure why;
    const char *names[MOST_TENSORS];
    size_t count = 0;
    if (manifest_read(&found, folder, &why)) {
        for (void *at = json_object_iter(found.tensors); at && count < MOST_TENSORS;
             at = json_object_iter_next(found.tensors, at))
            names[count++] = json_object_iter_key(at);
        shards_read_whole(&found, names, count, touch, &(uint64_t){0}, &why);
    }
    manifest_close(&found);
}

static void load(void) {
    hp_ctx *c = library_open();
    hp_module *model;
    hp_optimizer *optimizer;
    hp_checkpoints *saved;
    hp_job_join(c, NULL);
    hp_linear_create(c, NULL, NULL, 2, 2,
                     &(hp_layer_options){sizeof(hp_layer_options), .no_bias = true}, &model);
    hp_adamw_create(c, model, 1, NULL, &optimizer);
    hp_checkpoints_create(c, scratch_folder(), NULL, &saved);
    hp_checkpoints_load(c, saved, model, optimizer);
    hp_backward(c, hp_sum(c, hp_parameter(c, model, "weight"), NULL, 0, false));
    hp_optimizer_step(c, optimizer, NULL);
    library_close(c);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path folder = path_in(scratch_folder(), CHECKPOINT);
    folder_make(folder.text, &(failure){""});
    if (write_files((scratch_part){.data = data, .size = size}, folder.text)) {
        merge(folder.text);
        load();
    }
    return 0;
}
