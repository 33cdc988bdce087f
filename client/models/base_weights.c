/* hp_model_set_base_dtype: chooses a model's base weights, and loads them into one region that the
 * workers of a host share, or onto a GPU. They are a function of their files, which stay open. So
 * no checkpoint has them, and a worker that gets another place in the mesh reads its new tiles by
 * itself. */
#include "models/base_weights.h"

#include <stdatomic.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "comm/job/job.h"
#include "io/shared_region.h"
#include "models/base_matrix.h"
#include "models/opened_folder.h"
#include "models/stored_matrix.h"
#include "nn/layer.h"
#include "tensor/compact.h"

enum { TILE_ALIGNMENT = 64 };

/* A region begins with one of these for each matrix, in a byte. */
enum { TILE_EMPTY, TILE_BEGUN, TILE_FILLED };

typedef struct base_weights {
    base_loader loader;
    file_path path;
    opened_folder folder;
    uint64_t files_identity; /* when they were opened */
    base_matrix *matrices;
    size_t count;
    size_t capacity;
    shared_region *region; /* holds a reference, or is NULL */
    uint64_t region_name;
} base_weights;

/* ---- Loading ---- */

static uint64_t mix(uint64_t hash, const void *data, size_t bytes) {
    return XXH3_64bits_withSeed(data, bytes, hash);
}

static uint64_t mix_file(uint64_t hash, const safetensors *weights) {
    struct stat status = {0};
    fstat(weights->file.descriptor, &status);
    const uint64_t facts[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                              (uint64_t)status.st_mtim.tv_sec, (uint64_t)status.st_mtim.tv_nsec};
    return mix(hash, facts, sizeof facts);
}

/* A hash of the open files' identities, sizes and times of modification. Removing or replacing the
 * files leaves it the same, and writing to them does not. */
static uint64_t identify_files(const import_source *source) {
    uint64_t hash = source->beside.settings.hash;
    for (size_t i = 0; i < source->weights.count; i++)
        hash = mix_file(hash, &source->weights.files[i]);
    return adapter_is_there(&source->beside) ? mix_file(hash, &source->beside.weights) : hash;
}

static bool check_files(hp_ctx *c, const base_weights *self) {
    return identify_files(&self->folder.source) == self->files_identity ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "the weights in %s are needed again, but their size or time of modification "
                    "has changed since they were loaded; run the same command again, after "
                    "restoring their contents if those have changed",
                    self->path.text);
}

static size_t room_for(const base_matrix *matrix) {
    const tensor *value = matrix->value;
    return value->is_on_other_stage
               ? 0
               : (size_t)round_up((int64_t)value->storage->bytes, TILE_ALIGNMENT);
}

/* A hash of all that decides the region's bytes. */
static uint64_t hash_contents(const base_weights *self) {
    uint64_t hash = self->files_identity;
    for (const base_matrix *each = self->matrices; each < self->matrices + self->count; each++) {
        tile own = tensor_tile(each->value);
        const uint64_t facts[] = {room_for(each), each->value->storage->compact.rounding,
                                  (uint64_t)each->original.stored.offset, each->merged != NULL,
                                  each->original.file ? 0 : each->init.key};
        const double drawing[] = {each->init.kind, each->init.center, each->init.spread};
        hash = mix(mix(hash, facts, sizeof facts), drawing, sizeof drawing);
        hash = mix(hash, own.stripes, 2 * sizeof *own.stripes);
    }
    return hash;
}

/* Only the workers of one job share, so that no job depends on another's memory. */
static uint64_t name_in_job(const hp_ctx *c, uint64_t contents) {
    const job *joined = c->comm->job;
    if (!joined || joined->world_size == 1)
        return 0;
    const char *const texts[] = {joined->settings.daemon.endpoint, joined->settings.name,
                                 joined->settings.host};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        contents = mix(contents, texts[i], strlen(texts[i]));
    return contents | 1;
}

static size_t first_tile_offset(const base_weights *self) {
    return (size_t)round_up((int64_t)self->count, TILE_ALIGNMENT);
}

/* With `takes_over` it fills all that is not finished, and otherwise what nobody has begun. */
static bool fill_tiles(hp_ctx *c, const base_weights *self, bool takes_over) {
    atomic_uchar *states = (atomic_uchar *)self->region->data;
    char *at = self->region->data + first_tile_offset(self);
    for (size_t i = 0; i < self->count && ctx_ok(c); at += room_for(&self->matrices[i++])) {
        unsigned char state = TILE_EMPTY;
        bool is_first = atomic_compare_exchange_strong(&states[i], &state, TILE_BEGUN);
        if ((is_first || (takes_over && state == TILE_BEGUN)) && room_for(&self->matrices[i]) > 0 &&
            check_files(c, self) && base_matrix_fill(c, &self->matrices[i], at))
            atomic_store(&states[i], TILE_FILLED);
    }
    return ctx_ok(c);
}

/* The workers of a host divide the filling among them. None waits for another, which may be dead or
 * frozen: what is left unfinished it fills too, with the same bytes. */
static bool find_region(hp_ctx *c, base_weights *self) {
    uint64_t contents = hash_contents(self);
    if (self->region && self->region_name == contents)
        return true;
    object_release(c, self->region);
    size_t bytes = first_tile_offset(self);
    for (size_t i = 0; i < self->count; i++)
        bytes += room_for(&self->matrices[i]);
    self->region = shared_region_open(c, name_in_job(c, contents), bytes);
    self->region_name = 0;
    if (!self->region || !fill_tiles(c, self, false) || !fill_tiles(c, self, true))
        return false;
    shared_region_protect(self->region);
    self->region_name = contents;
    return true;
}

static bool lacks_values(const base_matrix *matrix) {
    return !matrix->value->is_on_other_stage && tensor_is_meta(matrix->value);
}

/* A GPU's tiles pass through host memory one at a time, and need no region. */
static void upload(hp_ctx *c, const base_weights *self, const base_matrix *matrix) {
    void *tile_data = check_files(c, self) ? memory_allocate(c, room_for(matrix)) : NULL;
    if (tile_data && base_matrix_fill(c, matrix, tile_data))
        compact_attach(c, matrix->value, tile_data, NULL);
    memory_free(c, tile_data);
}

static bool load(hp_ctx *c, base_loader *loader) {
    base_weights *self = (base_weights *)loader;
    bool lacks_any = false;
    for (size_t i = 0; i < self->count && ctx_ok(c); i++) {
        const base_matrix *each = &self->matrices[i];
        if (lacks_values(each) && each->value->storage->compact.destination->gpu)
            upload(c, self, each);
        lacks_any = lacks_any || lacks_values(each);
    }
    if (!ctx_ok(c) || !lacks_any || !find_region(c, self))
        return ctx_ok(c);
    const char *at = self->region->data + first_tile_offset(self);
    for (size_t i = 0; i < self->count; at += room_for(&self->matrices[i++]))
        if (lacks_values(&self->matrices[i]))
            compact_attach(c, self->matrices[i].value, at, self->region);
    return ctx_ok(c);
}

bool base_weights_load(hp_ctx *c, hp_module *model, const char *folder) {
    const base_weights *self = (base_weights *)model->base_loader;
    if (self && strcmp(folder, self->path.text) != 0 && !path_is_same(folder, self->path.text))
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the model has its base weights from %s, so it cannot be loaded from %s",
                        self->path.text, folder);
    return module_load_base(c, model);
}

/* ---- The original values ---- */

static base_matrix *find_matrix(const base_weights *self, const tensor *value) {
    for (size_t i = 0; self && i < self->count; i++)
        if (self->matrices[i].value == value)
            return &self->matrices[i];
    return NULL;
}

bool base_weights_are_rounded(const hp_module *model, const tensor *value) {
    const base_matrix *found = find_matrix((base_weights *)model->base_loader, value);
    return found && found->is_rounded;
}

tensor *base_weights_read_original(hp_ctx *c, const hp_module *model, const tensor *value,
                                   int64_t first, int64_t count) {
    const base_weights *self = (base_weights *)model->base_loader;
    shape of = {.rank = 2, .sizes = {count, value->shape.sizes[1]}};
    tensor *rows = check_files(c, self) ? tensor_create(c, HP_FLOAT32, &of) : NULL;
    if (rows)
        base_matrix_read(c, find_matrix(self, value), first, count, tensor_host_data(c, rows));
    return rows;
}

/* ---- Choosing ---- */

static bool is_changed_by(hp_ctx *c, adapter *stored, const hp_module *owner) {
    adapter_factors factors = {0};
    adapter_rows rows = {0};
    if (adapter_find_factors(c, stored, owner, &factors))
        adapter_find_rows(c, stored, owner, &rows);
    memory_free(c, rows.ids.items);
    return factors.settings.rank > 0 || rows.ids.count > 0;
}

/* A weight that the files lack, or have in another shape, is left for hp_model_load to refuse. */
static void add_weight(hp_ctx *c, base_weights *self, const hp_module *owner) {
    import_source *source = &self->folder.source;
    const parameter *entry = module_find_own(owner, ROLE_PARAMETER, "weight");
    tensor *value = entry->value;
    if (value->requires_grad || value->dtype != HP_FLOAT32 || tensor_count(value) == 0 ||
        lora_owns(entry->path->text))
        return;
    matrix_place place = {.name = entry->path->text};
    place.file = stored_matrix_find(&source->weights, &place.name, &place.stored);
    bool is_stored =
        place.file && stored_matrix_is(&place.stored, value->shape.sizes[0], value->shape.sizes[1]);
    bool is_drawn =
        source->weights.count == 0 && entry->path == value->parameter_path && !entry->init.compute;
    base_matrix *known = find_matrix(self, value);
    if (known && is_stored)
        known->twin = place;
    if (known || (!is_stored && !is_drawn))
        return;
    base_matrix *all =
        memory_make_room(c, self->matrices, self->count, &self->capacity, sizeof *all);
    if (!all)
        return;
    self->matrices = all;
    bool merges = !source->keeps_adapter && is_changed_by(c, &source->beside, owner);
    all[self->count++] = (base_matrix){.value = value,
                                       .layer = owner,
                                       .original = place,
                                       .init = entry->init,
                                       .merged = merges ? &source->beside : NULL};
}

static void add_weights_below(hp_ctx *c, base_weights *self, const hp_module *m) {
    if (layer_is_linear(m) || layer_is_embedding(m))
        add_weight(c, self, m);
    for (size_t i = 0; i < m->child_count && ctx_ok(c); i++)
        add_weights_below(c, self, m->children[i]);
}

/* The smallest format that is known to hold the original values. */
static gemm_format exact_format(const base_matrix *matrix) {
    int dtype = matrix->original.file && !matrix->merged ? matrix->original.stored.info.dtype : 0;
    return dtype == HP_BFLOAT16 ? GEMM_BFLOAT16 : dtype == HP_FLOAT16 ? GEMM_FLOAT16 : GEMM_NATIVE;
}

static void make_compact(hp_ctx *c, base_matrix *matrix, hp_base_dtype dtype) {
    static const gemm_format FORMATS[] = {[HP_BASE_FLOAT32] = GEMM_NATIVE,
                                          [HP_BASE_BFLOAT16] = GEMM_BFLOAT16,
                                          [HP_BASE_Q8_0] = GEMM_Q8_0,
                                          [HP_BASE_Q4_0] = GEMM_Q4_0};
    gemm_format format = dtype == HP_BASE_AS_STORED ? exact_format(matrix) : FORMATS[dtype];
    matrix->is_rounded = format != GEMM_NATIVE && format != exact_format(matrix);
    compact_plan(c, matrix->value, format);
}

static bool check_request(hp_ctx *c, hp_module *model, hp_base_dtype dtype) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    if (!all)
        return false;
    if ((unsigned)dtype > HP_BASE_Q4_0)
        return REJECT(c, "%d is not an hp_base_dtype", dtype);
    bool is_fresh = !model->base_loader && !model->parallel;
    for (const parameter *entry = all->items; entry < all->items + all->count; entry++)
        is_fresh = is_fresh && tensor_is_meta(entry->value) && !tensor_is_compact(entry->value);
    return is_fresh || CTX_FAIL(c, HP_ERROR_STATE,
                                "hp_model_set_base_dtype is called once, for a model that is on "
                                "meta and has no parallel plan yet");
}

static void finalize(hp_ctx *c, void *object_pointer) {
    base_weights *self = object_pointer;
    object_release(c, self->region);
    memory_free(c, self->matrices);
    opened_folder_close(c, &self->folder);
}

hp_status hp_model_set_base_dtype(hp_ctx *c, hp_module *model, const char *folder,
                                  const hp_model_options *options, hp_base_dtype dtype,
                                  bool *rounds) {
    if (rounds)
        *rounds = false;
    if (!check_request(c, model, dtype) || !ctx_require(c, folder, "the model's folder"))
        return hp_check(c);
    base_weights *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return hp_check(c);
    self->loader.load = load;
    self->path = path_format("%s", folder);
    if (opened_folder_open(c, &self->folder, self->path.text, options))
        add_weights_below(c, self, model);
    self->files_identity = identify_files(&self->folder.source);
    for (size_t i = 0; i < self->count && ctx_ok(c); i++) {
        make_compact(c, &self->matrices[i], dtype);
        if (rounds && self->matrices[i].is_rounded)
            *rounds = true;
    }
    if (ctx_ok(c))
        model->base_loader = &self->loader;
    else
        object_release(c, self);
    return hp_check(c);
}
