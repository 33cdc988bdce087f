/* Maps the names of a multimodal model's text part, and carries its other parts into an export. */
#include "models/multimodal.h"

#include <fnmatch.h>
#include <string.h>

#include "models/architectures.h"
#include "models/families/families.h"

enum { COPIED_AT_ONCE = 1 << 16 };

/* Prefixes of names. `transformers` reads both, and writes the first. */
static const struct {
    const char *stored;
    const char *built;
} PREFIXES[] = {{.stored = "language_model.model.", .built = "model.language_model."},
                {.stored = "language_model.lm_head.", .built = "lm_head."}};

bool multimodal_is(const config *file) {
    const char *type = json_string_value(json_object_get(file->root, "model_type"));
    const decoder_family *family = families_find(type);
    return family && family->is_multimodal && !architectures_is_registered(file->c, type);
}

/* ---- Names ---- */

static file_path replace_prefix(const char *name, bool to_stored) {
    for (size_t i = 0; i < COUNT_OF(PREFIXES); i++) {
        const char *from = to_stored ? PREFIXES[i].built : PREFIXES[i].stored;
        const char *to = to_stored ? PREFIXES[i].stored : PREFIXES[i].built;
        if (strncmp(name, from, strlen(from)) == 0)
            return path_format("%s%s", to, name + strlen(from));
    }
    return path_format("%s", name);
}

file_path multimodal_stored_name(const char *path) {
    return replace_prefix(path, true);
}

/* Replaces an object whose keys are names of tensors. */
static void rename_keys(hp_ctx *c, json_t **by_name) {
    json_t *renamed = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (*by_name, name, value)
        if (json_object_set(renamed, replace_prefix(name, false).text, value) != 0)
            ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the names of the weights");
    json_decref(*by_name);
    *by_name = renamed;
}

bool multimodal_rename(hp_ctx *c, weight_files *weights) {
    for (size_t i = 0; i < weights->count; i++)
        rename_keys(c, &weights->files[i].entries);
    rename_keys(c, &weights->places);
    return ctx_ok(c);
}

bool multimodal_is_vision(const char *name) {
    return fnmatch("?(model.)@(vision_tower|multi_modal_projector).*", name, FNM_EXTMATCH) == 0;
}

/* ---- The export ---- */

typedef void vision_visitor(hp_ctx *c, void *user, const char *name, const safetensors *file,
                            const stored_tensor *stored);

static bool visit_vision(hp_ctx *c, const weight_files *weights, vision_visitor *visit,
                         void *user) {
    for (size_t i = 0; i < weights->count; i++) {
        const safetensors *file = &weights->files[i];
        const char *name;
        json_t *entry;
        stored_tensor stored;
        json_object_foreach (file->entries, name, entry)
            if (multimodal_is_vision(name) && weight_files_find(weights, name, &stored) == file)
                visit(c, user, name, file, &stored);
    }
    return ctx_ok(c);
}

static void describe(hp_ctx *c, void *header, const char *name, const safetensors *file,
                     const stored_tensor *stored) {
    const tensor_info *info = &stored->info;
    if (info->dtype != 0)
        safetensors_header_add(header, name, info->dtype, info->sizes, info->rank);
    else
        ctx_set_error(c, HP_ERROR_FILE, "%s: %s is %s, which cannot be copied", file->file.path,
                      name, info->dtype_name);
}

static void copy(hp_ctx *c, void *to, const char *name, const safetensors *file,
                 const stored_tensor *stored) {
    (void)name;
    char buffer[COPIED_AT_ONCE];
    for (int64_t done = 0; done < stored->bytes && ctx_ok(c); done += COPIED_AT_ONCE) {
        size_t count = (size_t)min_i64(stored->bytes - done, COPIED_AT_ONCE);
        failure why;
        if (file_check(c, input_read(&file->file, stored->offset + done, buffer, count, &why),
                       &why))
            output_write(to, buffer, count);
    }
}

bool multimodal_describe_vision(hp_ctx *c, const weight_files *weights,
                                safetensors_header *header) {
    return visit_vision(c, weights, describe, header);
}

bool multimodal_copy_vision(hp_ctx *c, const weight_files *weights, output_file *to) {
    return visit_vision(c, weights, copy, to);
}
