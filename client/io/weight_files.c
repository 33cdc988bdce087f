/* Opens a folder's model.safetensors, or the shards that its index names, and hashes them. */
#include "io/weight_files.h"

#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "comm/job/group.h"
#include "io/config.h"

/* Checkpoints store the weights' hash, so this size cannot change. */
static const int64_t HASHED_PIECE_BYTES = 4 * MIB;

/* Opens a file unless it is open already, and gives its number. */
static size_t add_file(hp_ctx *c, weight_files *self, const char *path) {
    for (size_t i = 0; i < self->count && ctx_ok(c); i++)
        if (strcmp(self->files[i].file.path, path) == 0)
            return i;
    safetensors *files =
        memory_make_room(c, self->files, self->count, &self->capacity, sizeof *files);
    if (!files)
        return 0;
    self->files = files;
    failure why;
    file_check(c, safetensors_open(&files[self->count], path, &why), &why);
    return self->count++;
}

static bool stays_in_folder(const char *name) {
    return *name != '/' && !strstr(path_format("/%s/", name).text, "/../");
}

static size_t count_tensors(const weight_files *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++)
        count += json_object_size(self->files[i].entries);
    return count;
}

static void add_indexed(hp_ctx *c, weight_files *self, const char *folder, const char *path) {
    config index;
    config_open(c, &index, path, CONFIG_TABLE_LIMIT);
    config map = config_section(&index, "weight_map");
    self->places = json_object();
    for (void *at = json_object_iter(map.root); at && ctx_ok(c);
         at = json_object_iter_next(map.root, at)) {
        const char *tensor_name = json_object_iter_key(at);
        const char *name = config_text(&map, tensor_name, "");
        if (!stays_in_folder(name)) {
            ctx_set_error(c, HP_ERROR_FILE, "%s names %s, which is not in its folder", path, name);
            break;
        }
        size_t number = add_file(c, self, path_in(folder, name).text);
        if (json_object_set_new(self->places, tensor_name, json_integer((json_int_t)number)) != 0)
            ctx_set_error(c, HP_ERROR_MEMORY, "out of memory to read %s", path);
    }
    if (self->count == 0)
        ctx_set_error(c, HP_ERROR_FILE, "%s has no weight_map", path);
    self->index_hash = count_tensors(self) == json_object_size(self->places) ? 0 : index.hash;
    config_close(&index);
}

static bool has_ending(const char *name, const char *ending) {
    return strlen(name) >= strlen(ending) &&
           strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

/* Refuses weights in other formats. Going on without them would look like a model that has
 * forgotten everything. */
static void check_has_no_others(hp_ctx *c, const char *folder) {
    static const char *const ENDINGS[] = {
        ".safetensors", ".safetensors.part", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx",
        ".h5",          ".msgpack"};
    folder_listing names;
    failure why;
    file_check(c, folder_list(folder, &names, &why), &why);
    for (int i = 0; i < names.count; i++) {
        const char *name = folder_listing_at(&names, i);
        for (size_t k = 0; k < COUNT_OF(ENDINGS); k++)
            if (has_ending(name, ENDINGS[k]) && strcmp(name, "training_args.bin") != 0)
                ctx_set_error(c, HP_ERROR_FILE,
                              "%s has %s, but neither " WEIGHTS_NAME " nor its index; fetch those, "
                              "or write them with save_pretrained",
                              folder, name);
    }
    folder_listing_free(&names);
}

static void add_chosen(hp_ctx *c, weight_files *self, const char *folder, const char *name) {
    if (stays_in_folder(name) && has_ending(name, ".safetensors"))
        add_file(c, self, path_in(folder, name).text);
    else if (stays_in_folder(name) && has_ending(name, ".safetensors.index.json"))
        add_indexed(c, self, folder, path_in(folder, name).text);
    else
        ctx_set_error(c, HP_ERROR_FILE,
                      "the transformers_weights of %s is %s, not a safetensors file or index in "
                      "that folder",
                      folder, name);
}

bool weight_files_open(hp_ctx *c, weight_files *self, const char *folder, const char *chosen) {
    *self = (weight_files){0};
    file_path single = path_in(folder, WEIGHTS_NAME);
    file_path index = path_in(folder, WEIGHTS_NAME ".index.json");
    if (chosen)
        add_chosen(c, self, folder, chosen);
    else if (path_exists(single.text))
        add_file(c, self, single.text);
    else if (path_exists(index.text))
        add_indexed(c, self, folder, index.text);
    else
        check_has_no_others(c, folder);
    return ctx_ok(c);
}

void weight_files_close(hp_ctx *c, weight_files *self) {
    for (size_t i = 0; i < self->count; i++)
        safetensors_close(&self->files[i]);
    memory_free(c, self->files);
    json_decref(self->places);
}

void weight_files_migrate_0_1(weight_files *self) {
    json_object_clear(self->places);
    self->index_hash = 0;
}

const safetensors *weight_files_find(const weight_files *self, const char *name,
                                     stored_tensor *out) {
    const json_t *place = json_object_get(self->places, name);
    for (size_t i = 0; i < self->count; i++)
        if ((!place || i == (size_t)json_integer_value(place)) &&
            safetensors_find(&self->files[i], name, out))
            return &self->files[i];
    return NULL;
}

/* A hash that is equal only for the same files on the same host. */
static uint64_t identify(const safetensors *files, size_t count, const char *host) {
    uint64_t identity = XXH3_64bits(host, strlen(host));
    for (size_t i = 0; i < count; i++) {
        struct stat status = {0};
        fstat(files[i].file.descriptor, &status);
        const uint64_t state[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                                  (uint64_t)status.st_ctim.tv_nsec};
        identity = XXH3_64bits_withSeed(state, sizeof state, identity);
    }
    return identity;
}

/* The sum of the hashes of every `sharers`-th piece. */
static uint64_t hash_share(hp_ctx *c, const safetensors *files, size_t count, uint64_t own,
                           uint64_t sharers) {
    uint64_t sum = 0;
    uint64_t number = 0;
    for (size_t i = 0; i < count; i++) {
        const input_file *file = &files[i].file;
        for (int64_t at = 0; at < file->size && ctx_ok(c); at += HASHED_PIECE_BYTES, number++) {
            uint64_t hash;
            failure why;
            int64_t bytes = min_i64(HASHED_PIECE_BYTES, file->size - at);
            if (number % sharers == own &&
                file_check(c, input_hash(file, at, bytes, &hash, &why), &why))
                sum += XXH3_64bits_withSeed(&hash, sizeof hash, number);
        }
    }
    return sum;
}

uint64_t weight_files_hash(hp_ctx *c, const safetensors *files, size_t count) {
    const job *joined = job_of(c);
    uint64_t *identities =
        joined ? memory_array(c, (size_t)joined->size, 2 * sizeof(uint64_t)) : NULL;
    if (!identities)
        return 0;
    uint64_t *shares = identities + joined->size;
    hp_comm_options options = {sizeof options, .group = joined->world,
                               .label = "the hash of the weights"};
    uint64_t identity = identify(files, count, joined->settings.host);
    hp_comm_all_gather(c, &identity, identities, 1, HP_INT64, &options);
    uint64_t own = 0;
    uint64_t sharers = 1;
    for (int64_t place = 0; place < joined->size; place++) {
        own += place < joined->place && identities[place] == identity;
        sharers += place != joined->place && identities[place] == identity;
    }
    uint64_t share = hash_share(c, files, count, own, sharers);
    hp_comm_all_gather(c, &share, shares, 1, HP_INT64, &options);
    uint64_t sum = 0;
    for (int64_t place = 0; place < joined->size; place++)
        sum += identities[place] == identity ? shares[place] : 0;
    memory_free(c, identities);
    return ctx_ok(c) ? sum : 0;
}
