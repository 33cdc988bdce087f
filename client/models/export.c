/* Writes a model as `transformers` loads it, and its adapters as PEFT does. The workers gather one
 * parameter at a time, and the leader writes. */
#include <string.h>

#include "comm/act.h"
#include "hp/hp.h"
#include "io/weight_files.h"
#include "models/side_files.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "runtime/sized.h"
#include "tensor/copy.h"

#define ADAPTER_PREFIX "base_model.model."

typedef struct export {
    hp_module *model;
    hp_dtype dtype;
    bool takes_adapters; /* and nothing else; otherwise they are merged in */
    const char *source;
    const char *folder;
}
export;

static hp_module *owner_of(hp_module *model, const char *path) {
    const char *dot = strrchr(path, '.');
    return module_find(model, path, dot ? (size_t)(dot - path) : 0);
}

static hp_tensor gather_adapter(hp_ctx *c, hp_module *model, const hp_module *adapted,
                                const char *name) {
    return hp_parallel_gather(c, model,
                              path_format("%s.%s.weight", adapted->site->path, name).text);
}

static hp_tensor gather_merged(hp_ctx *c, hp_module *model, const parameter *entry) {
    hp_tensor whole = hp_parallel_gather(c, model, entry->site->path);
    const hp_module *owner = owner_of(model, entry->site->path);
    if (!lora_adapts(owner) ||
        module_find_own(owner, ROLE_PARAMETER, "weight")->site != entry->site)
        return whole;
    hp_tensor down = gather_adapter(c, model, owner, LORA_DOWN);
    hp_tensor up = gather_adapter(c, model, owner, LORA_UP);
    hp_tensor change = hp_mul(c, hp_matmul(c, up, down), hp_number(c, lora_scale(owner)));
    return hp_add(c, whole, layer_of(owner)->transposed ? hp_transpose(c, change, 0, 1) : change);
}

static void write_parameter(hp_ctx *c, const export *self, const parameter *entry,
                            output_file *file) {
    scope opened = scope_open(c);
    tensor *whole = tensor_of(c, gather_merged(c, self->model, entry));
    tensor *stored = whole && file ? tensor_dense(c, whole, self->dtype) : NULL;
    if (stored)
        output_write(file, tensor_data(stored), tensor_bytes(stored));
    object_release(c, stored);
    scope_close(c, opened);
}

/* So that nobody waits for the disk for longer than one tensor takes. */
static void wait_for_leader(hp_ctx *c) {
    if (hp_job_size(c) > 1)
        hp_comm_barrier(c, &(hp_comm_options){sizeof(hp_comm_options), NULL, "saving the model"});
}

static bool write_weights(hp_ctx *c, const export *self, const char *name) {
    const char *folder = self->folder;
    const parameter_list *all = module_list(c, self->model, ROLE_PARAMETER);
    bool writes = hp_job_leads(c);
    failure why;
    if (!all || (writes && !file_check(c, folder_make(folder, &why), &why)))
        return false;
    output_file file;
    safetensors_header header = {0};
    for (const parameter *entry = all->items; writes && entry < all->items + all->count; entry++)
        if (lora_owns(entry->site->path) == self->takes_adapters)
            safetensors_header_add(
                &header,
                path_format("%s%s", self->takes_adapters ? ADAPTER_PREFIX : "", entry->site->path)
                    .text,
                self->dtype, entry->value->shape.sizes, entry->value->shape.rank);
    if (writes) {
        output_open_anew(&file, path_in(folder, name).text, job_attempt(c));
        safetensors_header_write(&header, &file);
    }
    for (const parameter *entry = all->items; entry < all->items + all->count && ctx_ok(c);
         entry++) {
        if (lora_owns(entry->site->path) != self->takes_adapters)
            continue;
        write_parameter(c, self, entry, writes ? &file : NULL);
        wait_for_leader(c);
    }
    if (writes && ctx_ok(c))
        file_check(c, output_commit(&file, &why), &why);
    else if (writes)
        output_abandon(&file);
    return ctx_ok(c);
}

static bool check_arguments(hp_ctx *c, const hp_module *model, const char *source,
                            const char *folder) {
    return ctx_require(c, model, "the model") && ctx_require(c, source, "the model's own folder") &&
           ctx_require(c, folder, "the folder to write");
}

static bool write_model(hp_ctx *c, void *user) {
    const export *self = user;
    if (write_weights(c, self, WEIGHTS_NAME) && hp_job_leads(c))
        side_files_copy(c, self->source, self->folder, self->dtype);
    wait_for_leader(c);
    return ctx_ok(c);
}

/* Lists the adapted layers' paths, and gives the last; or NULL. */
static const hp_module *list_adapted(const hp_module *m, json_t *paths) {
    if (lora_adapts(m)) {
        json_array_append_new(paths, json_string(m->site->path));
        return m;
    }
    const hp_module *last = NULL;
    for (size_t i = 0; i < m->child_count; i++) {
        const hp_module *below = list_adapted(m->children[i], paths);
        last = below ? below : last;
    }
    return last;
}

static bool write_adapters(hp_ctx *c, void *user) {
    const export *self = user;
    json_t *paths = json_array();
    const hp_module *adapted = list_adapted(self->model, paths);
    if (!adapted)
        ctx_set_error(c, HP_ERROR_STATE, "the model has no adapters; see hp_lora_apply");
    else if (write_weights(c, self, "adapter_model.safetensors") && hp_job_leads(c))
        side_files_describe_adapter(c, self->source, self->folder, layer_of(adapted), paths);
    json_decref(paths);
    wait_for_leader(c);
    return ctx_ok(c);
}

hp_status hp_model_save(hp_ctx *c, hp_module *model, const char *source, const char *folder,
                        const hp_model_save_options *given) {
    hp_model_save_options options;
    if (!SIZED_READ(c, &options, given, "hp_model_save_options") ||
        !check_arguments(c, model, source, folder))
        return hp_check(c);
    export self = {model, options.dtype ? (hp_dtype)options.dtype : HP_FLOAT32,
                   options.only_adapters != 0, source, folder};
    if (self.dtype != HP_FLOAT32 && self.dtype != HP_BFLOAT16 && self.dtype != HP_FLOAT16)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a model is saved as float32, bfloat16 or float16, not %s",
                      dtype_name(self.dtype));
    act_perform(c, &(act){ACT_EXPORT, self.takes_adapters ? write_adapters : write_model, &self});
    return c->status;
}
