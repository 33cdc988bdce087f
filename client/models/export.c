/* hp_model_save: writes a model as `transformers` loads it, and its adapters as PEFT does. The
 * workers gather one parameter at a time, and the leader writes. Adapters are merged on the CPU,
 * where the original values of rounded weights are. */
#include "models/export.h"

#include <string.h>

#include "comm/job/retryable.h"
#include "hp/hp.h"
#include "io/weight_files.h"
#include "models/adapter.h"
#include "models/adapter_settings.h"
#include "models/base_weights.h"
#include "models/export_files.h"
#include "models/model_config.h"
#include "models/multimodal.h"
#include "nn/layer.h"
#include "nn/token_rows.h"
#include "parallel/full_state.h"
#include "runtime/sized.h"
#include "tensor/compact.h"
#include "tensor/copy.h"
#include "tensor/transfer.h"

enum { WRITTEN_AT_ONCE = 1 << 19 }; /* elements */

typedef struct model_export {
    hp_module *model;
    hp_dtype dtype;
    bool takes_adapters; /* only the adapters are written; otherwise they are merged in */
    const char *source;
    const char *folder;
    const hp_model_save_options *options;
} model_export;

/* What an export keeps of a multimodal source. All zeros is any other source. */
typedef struct multimodal_source {
    bool is_multimodal;
    weight_files weights; /* of which the parts that see images are copied */
} multimodal_source;

/* A root's name begins every path, but is no part of a path below it. */
static const char *path_below(const hp_module *model, const module_path *path) {
    return path->text + module_prefix_length(model);
}

static hp_module *owner_of(hp_module *model, const char *path) {
    const char *dot = strrchr(path, '.');
    return module_find(model, path, dot ? (size_t)(dot - path) : 0);
}

static hp_tensor on_host(hp_ctx *c, hp_tensor x) {
    tensor *value = tensor_of(c, x);
    return value ? scope_adopt(c, tensor_to(c, value, &cpu_device)) : POISON;
}

/* Gathers the parameter `name` of a layer's adapter. */
static hp_tensor gather_below(hp_ctx *c, hp_module *model, const hp_module *adapted,
                              const char *name) {
    file_path path =
        path_format("%s%s%s", adapted->path->text, *adapted->path->text ? "." : "", name);
    return on_host(c, hp_parallel_gather(c, model, path.text + module_prefix_length(model)));
}

/* What has trained in a weight's place, gathered. Its tensors are NULL where there is none. */
typedef struct trained_change {
    const hp_module *layer;
    hp_tensor down;
    hp_tensor up;
    hp_tensor token_rows;
} trained_change;

static trained_change gather_change(hp_ctx *c, hp_module *model, const parameter *entry) {
    trained_change found = {.layer = owner_of(model, path_below(model, entry->path))};
    const parameter *weight = module_find_own(found.layer, ROLE_PARAMETER, "weight");
    if (!weight || weight->path != entry->path)
        return found;
    if (token_rows_of(found.layer))
        found.token_rows = gather_below(c, model, found.layer, TOKEN_ROWS_PATH);
    if (lora_adapts(found.layer)) {
        found.down = gather_below(c, model, found.layer, LORA_DOWN ".weight");
        found.up = gather_below(c, model, found.layer, LORA_UP ".weight");
    }
    return found;
}

static hp_tensor merge_factors(hp_ctx *c, const trained_change *change, hp_tensor rows,
                               int64_t first) {
    const layer *settings = layer_of(change->layer);
    int64_t end = first + hp_tensor_size(c, rows, 0);
    hp_tensor product =
        settings->transposed
            ? hp_transpose(c, hp_matmul(c, change->up, hp_slice(c, change->down, 1, first, end, 1)),
                           0, 1)
            : hp_matmul(c, hp_slice(c, change->up, 0, first, end, 1), change->down);
    return hp_add(c, rows, hp_mul(c, product, hp_number(c, lora_scale(&settings->adapter))));
}

/* Merges the change into a weight's rows from `first` on. It may write into `rows`, a copy, as a
 * table is too large to have twice. */
static hp_tensor merge(hp_ctx *c, const trained_change *change, hp_tensor rows, int64_t first) {
    const token_rows *trained = change->token_rows ? token_rows_of(change->layer) : NULL;
    for (int64_t i = 0; trained && i < trained->count; i++) {
        int64_t row = trained->ids[i] - first;
        if (row >= 0 && row < hp_tensor_size(c, rows, 0))
            hp_tensor_copy(c, hp_select(c, rows, 0, row), hp_select(c, change->token_rows, 0, i));
    }
    return change->down ? merge_factors(c, change, rows, first) : rows;
}

/* Some rows of a base weight, as they were before any rounding. Every worker calls it. */
static hp_tensor original_rows(hp_ctx *c, hp_module *model, const tensor *value, int64_t first,
                               int64_t count) {
    if (base_weights_are_rounded(model, value))
        return scope_adopt(c, base_weights_read_original(c, model, value, first, count));
    return on_host(c, scope_adopt(c, full_state_gather_rows(c, model, value, first, count)));
}

hp_tensor export_gather_merged(hp_ctx *c, hp_module *model, const parameter *entry) {
    const tensor *value = entry->value;
    hp_tensor whole =
        tensor_is_compact(value)
            ? original_rows(c, model, value, 0, value->shape.sizes[0])
            : on_host(c, hp_parallel_gather(c, model, path_below(model, entry->path)));
    trained_change change = gather_change(c, model, entry);
    return merge(c, &change, whole, 0);
}

static bool is_saved(const model_export *self, const parameter *entry) {
    return lora_owns(entry->path->text) == self->takes_adapters;
}

/* An integer buffer, such as a counter, keeps its own dtype. */
static hp_dtype stored_dtype(const model_export *self, const tensor *value) {
    return dtype_kind_of(value->dtype) == KIND_FLOATING ? self->dtype : value->dtype;
}

static void write_values(hp_ctx *c, const model_export *self, tensor *values, output_file *file) {
    if (!values || !file || !tensor_check_has_data(c, values))
        return;
    tensor *reachable = tensor_to(c, values, &cpu_device);
    tensor *stored = reachable ? tensor_dense(c, reachable, stored_dtype(self, values)) : NULL;
    if (stored)
        output_write(file, tensor_host_data(c, stored), tensor_bytes(stored));
    object_release(c, stored);
    object_release(c, reachable);
}

/* A base weight goes a few rows at a time, as it may not fit in memory as float32. */
static void write_base_weight(hp_ctx *c, const model_export *self, const parameter *entry,
                              output_file *file) {
    const int64_t *sizes = entry->value->shape.sizes;
    int64_t most = divide_up(WRITTEN_AT_ONCE, sizes[1]);
    trained_change change = gather_change(c, self->model, entry);
    if (!file && base_weights_are_rounded(self->model, entry->value))
        return; /* the leader reads it from the files */
    for (int64_t first = 0; first < sizes[0] && ctx_ok(c); first += most) {
        scope opened = scope_open(c);
        hp_tensor rows =
            original_rows(c, self->model, entry->value, first, min_i64(most, sizes[0] - first));
        if (file)
            write_values(c, self, tensor_of(c, merge(c, &change, rows, first)), file);
        scope_close(c, opened);
    }
}

/* Gathers a parameter, or takes a buffer, which every worker has whole. `file` is NULL but on the
 * leader. */
static void write_tensor(hp_ctx *c, const model_export *self, role kind, const parameter *entry,
                         output_file *file) {
    scope opened = scope_open(c);
    if (kind == ROLE_BUFFER)
        write_values(c, self, entry->value, file);
    else if (tensor_is_compact(entry->value))
        write_base_weight(c, self, entry, file);
    else
        write_values(c, self, tensor_of(c, export_gather_merged(c, self->model, entry)), file);
    scope_close(c, opened);
}

/* A barrier after each tensor, so that nobody waits for the disk for longer than one takes. */
static void wait_for_leader(hp_ctx *c) {
    if (hp_job_size(c) > 1)
        hp_comm_barrier(c,
                        &(hp_comm_options){sizeof(hp_comm_options), .label = "saving the model"});
}

static void open_source(hp_ctx *c, const model_export *self, multimodal_source *out) {
    model_config settings;
    out->is_multimodal =
        model_config_open(c, &settings, self->source, true) && multimodal_is(&settings.keys);
    if (out->is_multimodal)
        weight_files_open(c, &out->weights, self->source,
                          config_text(&settings.keys, WEIGHTS_FILE_KEY, NULL));
    config_close(&settings.keys);
}

static void write_header(hp_ctx *c, const model_export *self, const multimodal_source *source,
                         output_file *file) {
    safetensors_header header = {0};
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        const parameter_list *all = module_list(c, self->model, kind);
        for (size_t i = 0; all && i < all->count; i++) {
            const tensor *value = all->items[i].value;
            file_path name = path_format("%s%s", self->takes_adapters ? ADAPTER_PREFIX : "",
                                         all->items[i].path->text);
            if (source->is_multimodal)
                name = multimodal_stored_name(name.text);
            if (is_saved(self, &all->items[i]))
                safetensors_header_add(&header, name.text, stored_dtype(self, value),
                                       value->shape.sizes, value->shape.rank);
        }
    }
    multimodal_describe_vision(c, &source->weights, &header);
    safetensors_header_write(&header, file);
}

/* `file` is NULL but on the leader. */
static void write_tensors(hp_ctx *c, const model_export *self, output_file *file) {
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        const parameter_list *all = module_list(c, self->model, kind);
        for (size_t i = 0; all && i < all->count && ctx_ok(c); i++) {
            if (!is_saved(self, &all->items[i]))
                continue;
            write_tensor(c, self, kind, &all->items[i], file);
            wait_for_leader(c);
        }
    }
}

static bool write_weights(hp_ctx *c, const model_export *self, const char *name) {
    bool writes = hp_job_leads(c);
    failure why;
    if (writes && !file_check(c, folder_make(self->folder, &why), &why))
        return false;
    multimodal_source source = {0};
    if (writes && !self->takes_adapters)
        open_source(c, self, &source);
    output_file file;
    if (writes) {
        output_open_attempt(&file, path_in(self->folder, name).text, job_attempt(c));
        write_header(c, self, &source, &file);
    }
    write_tensors(c, self, writes ? &file : NULL);
    if (writes && multimodal_copy_vision(c, &source.weights, &file))
        file_check(c, output_commit(&file, &why), &why);
    else if (writes)
        output_abandon(&file);
    weight_files_close(c, &source.weights);
    return ctx_ok(c);
}

static bool check_arguments(hp_ctx *c, const hp_module *model, const char *source,
                            const char *folder) {
    return ctx_require(c, model, "the model") && ctx_require(c, source, "the model's own folder") &&
           ctx_require(c, folder, "the folder to write");
}

static bool write_model(hp_ctx *c, void *user) {
    const model_export *self = user;
    if (hp_job_leads(c) && path_exists(path_in(self->folder, ADAPTER_SETTINGS_NAME).text))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has " ADAPTER_SETTINGS_NAME ", which loading would apply on top of the "
                        "saved weights; save to another folder",
                        self->folder);
    if (write_weights(c, self, WEIGHTS_NAME) && hp_job_leads(c))
        export_files_copy(c, self->source, self->folder, self->dtype, self->options);
    wait_for_leader(c);
    return ctx_ok(c);
}

static bool write_adapters(hp_ctx *c, void *user) {
    const model_export *self = user;
    json_t *settings = adapter_settings_describe(c, self->model, self->source, self->options);
    if (settings && write_weights(c, self, ADAPTER_WEIGHTS_NAME) && hp_job_leads(c) &&
        (!self->options->tokenizer ||
         export_files_copy_tokenizer(c, self->source, self->folder, self->options)))
        adapter_settings_write(c, settings, self->folder);
    json_decref(settings);
    wait_for_leader(c);
    return ctx_ok(c);
}

hp_status hp_model_save(hp_ctx *c, hp_module *model, const char *source, const char *folder,
                        const hp_model_save_options *given) {
    hp_model_save_options options;
    if (!SIZED_READ(c, &options, given, "hp_model_save_options") ||
        !check_arguments(c, model, source, folder))
        return hp_check(c);
    model_export self = {.model = model,
                         .dtype = options.dtype ? (hp_dtype)options.dtype : HP_FLOAT32,
                         .takes_adapters = options.only_adapters != 0,
                         .source = source,
                         .folder = folder,
                         .options = &options};
    if (self.dtype != HP_FLOAT32 && self.dtype != HP_BFLOAT16 && self.dtype != HP_FLOAT16)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a model is saved as float32, bfloat16 or float16, not %s",
                      dtype_name(self.dtype));
    retryable_run(c, &(retryable){.name = "the saving of a model",
                                  .saves_state = true,
                                  .attempt = self.takes_adapters ? write_adapters : write_model,
                                  .user = &self});
    return c->status;
}
