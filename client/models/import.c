/* Matches a model's parameters and buffers with the tensors of a Hugging Face folder, and reads and
 * converts this worker's tile of each. */
#include "models/import.h"

#include <fnmatch.h>
#include <string.h>

#include "kernels/convert.h"
#include "models/adapter_start.h"
#include "models/multimodal.h"
#include "models/stored_matrix.h"
#include "models/weight_change.h"
#include "tensor/compact.h"
#include "tensor/transfer.h"

enum { CONVERTED_AT_ONCE = 1 << 15 };

/* One pass over a model. */
typedef struct weight_import {
    hp_ctx *c;
    import_source *source;
    role kind; /* of the tensors in `all` */
    const parameter_list *all;
    const char **sources; /* for each of `all`, the name that it was found under; or NULL */
    json_t *used;         /* the stored names that have been taken, as keys */
    double *buffers;      /* two of CONVERTED_AT_ONCE elements; NULL if the import only checks */
} weight_import;

/* A stored tensor on its way into a parameter or buffer. */
typedef struct imported_tensor {
    const weight_import *import;
    const safetensors *file;
    stored_tensor stored;
    weight_change change;
    const tensor *target;
    void *data;    /* the target's tile, in host memory */
    bool compares; /* the target has its values already, under a tied name */
    bool differs;
} imported_tensor;

static bool read_run(void *user, int64_t stored_first, int64_t own_first, int64_t count) {
    imported_tensor *self = user;
    const weight_import *import = self->import;
    strided_span stored = strided_span_dense(import->buffers, (hp_dtype)self->stored.info.dtype);
    strided_span converted =
        strided_span_dense(import->buffers + CONVERTED_AT_ONCE, self->target->dtype);
    strided_span merged = strided_span_dense(converted.data, HP_FLOAT32);
    strided_span target = strided_span_dense(self->data, converted.dtype);
    int64_t stored_size = (int64_t)dtype_size(stored.dtype);
    for (int64_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        int64_t length = min_i64(count - done, CONVERTED_AT_ONCE);
        strided_span own = strided_span_skip(target, own_first + done);
        failure why;
        if (!input_read(&self->file->file,
                        self->stored.offset + (stored_first + done) * stored_size, stored.data,
                        (size_t)(length * stored_size), &why))
            return file_check(import->c, false, &why);
        bool is_changed = !weight_change_is_empty(&self->change);
        if (is_changed) {
            convert_span(merged, stored, length);
            weight_change_apply(&self->change, merged.data, stored_first + done, length);
        }
        convert_span(self->compares ? converted : own, is_changed ? merged : stored, length);
        if (self->compares &&
            memcmp(converted.data, own.data, (size_t)length * dtype_size(own.dtype)) != 0)
            self->differs = true;
    }
    return true;
}

static bool check_dtype_and_shape(const imported_tensor *self, const char *name) {
    const tensor_info *info = &self->stored.info;
    hp_ctx *c = self->import->c;
    hp_dtype wanted = self->target->dtype;
    if (info->dtype == 0 || dtype_kind_of((hp_dtype)info->dtype) != dtype_kind_of(wanted))
        return CTX_FAIL(c, HP_ERROR_FILE, "%s: %s is %s, which cannot be read as %s",
                        self->file->file.path, name, info->dtype_name, dtype_name(wanted));
    return shape_is(&self->target->shape, info->sizes, info->rank) ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s: %s is %s, but config.json makes it %s",
                    self->file->file.path, name, phrase_shape(info->sizes, (size_t)info->rank).text,
                    shape_describe(&self->target->shape).text);
}

static void read_own_tile(imported_tensor *self, const char *name, const char *earlier_name) {
    hp_ctx *c = self->import->c;
    const tensor *target = self->target;
    if (!self->import->buffers || target->is_on_other_stage || !tensor_check_has_data(c, target) ||
        tensor_is_compact(target))
        return;
    tile whole = tile_whole(target->shape.sizes, target->shape.rank);
    tile own = tensor_tile(target);
    self->compares = earlier_name != NULL;
    host_staging staged = host_staging_begin(c, target, self->compares ? HOST_READ : HOST_WRITE);
    self->data = staged.data;
    if (ctx_ok(c))
        tile_visit_overlap(&whole, &own, read_run, self);
    if (host_staging_end(c, &staged))
        storage_note_change(target->storage);
    if (self->differs)
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s: %s and %s differ, but config.json ties them; set tie_word_embeddings to "
                      "false there",
                      self->import->source->folder, earlier_name, name);
}

static void take_tensor(const weight_import *self, const hp_module *owner, const parameter *entry) {
    import_source *source = self->source;
    const char *name = entry->path->text;
    imported_tensor found = {.import = self, .target = entry->value};
    found.file = stored_matrix_find(&source->weights, &name, &found.stored);
    if (!found.file || !check_dtype_and_shape(&found, name))
        return;
    size_t number = 0;
    while (self->all->items[number].value != entry->value)
        number++;
    bool merges = self->buffers && !entry->value->is_on_other_stage && !source->keeps_adapter &&
                  !tensor_is_compact(entry->value);
    if (entry != module_find_own(owner, ROLE_PARAMETER, "weight") ||
        weight_change_find(self->c, &source->beside, owner, merges, &found.change))
        read_own_tile(&found, name, self->sources[number]);
    weight_change_free(self->c, &found.change);
    self->sources[number] = name;
    json_object_set_new(self->used, name, json_null());
}

static void walk(const weight_import *self, hp_module *m) {
    const parameter_list *own = &m->own[self->kind];
    const tensor *only = self->source->only;
    for (size_t i = 0; i < own->count && ctx_ok(self->c); i++) {
        const parameter *entry = &own->items[i];
        if (!lora_owns(entry->path->text) && (!only || entry->value == only))
            take_tensor(self, m, entry);
    }
    for (size_t i = 0; i < m->child_count; i++)
        walk(self, m->children[i]);
}

static bool warns(const weight_import *self) {
    return self->source->warns && self->c->rank <= 0 && ctx_ok(self->c);
}

/* Weight files often lack buffers that can be computed. */
static void report_missing(const weight_import *self) {
    const char *folder = self->source->folder;
    bool has_index = json_object_size(self->source->weights.places) > 0;
    for (size_t i = 0; i < self->all->count; i++) {
        const char *path = self->all->items[i].path->text;
        if (self->sources[i] || lora_owns(path))
            continue;
        if (self->kind == ROLE_PARAMETER)
            ctx_set_error(self->c, HP_ERROR_FILE, "the weights in %s have no %s%s", folder, path,
                          has_index ? " where their index puts it" : "");
        else if (warns(self))
            ctx_warn(self->c, "the weights in %s have no %s, so that buffer keeps its values",
                     folder, path);
    }
}

static void take_all(weight_import *self, hp_module *model, role kind) {
    self->kind = kind;
    self->all = module_list(self->c, model, kind);
    self->sources =
        self->all ? memory_array(self->c, self->all->count, sizeof *self->sources) : NULL;
    if (self->sources && ctx_ok(self->c)) {
        walk(self, model);
        if (!self->source->only)
            report_missing(self);
    }
    memory_free(self->c, self->sources);
}

/* Older releases of `transformers` stored these, which are computed. */
static bool is_known_buffer(const char *name) {
    static const char *const PATTERNS[] = {"*.attn.bias", "*.attn.masked_bias", "*.inv_freq"};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (fnmatch(PATTERNS[i], name, 0) == 0)
            return true;
    return false;
}

static void check_is_no_head(const weight_import *self, const char *name) {
    static const char HEADS[] = "@(score|classifier|qa_outputs|multiple_choice_head).*";
    if (self->source->refuses_heads && fnmatch(HEADS, name, FNM_EXTMATCH) == 0)
        ctx_set_error(self->c, HP_ERROR_FILE,
                      "the weights in %s have %s, a classifier's head that would be lost; only "
                      "causal language models are supported",
                      self->source->folder, name);
}

static void report_unused(const weight_import *self) {
    const weight_files *weights = &self->source->weights;
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < weights->count; i++) {
        const char *name;
        json_t *entry;
        json_object_foreach (weights->files[i].entries, name, entry) {
            if (json_object_get(self->used, name) || is_known_buffer(name) ||
                multimodal_is_vision(name))
                continue;
            check_is_no_head(self, name);
            if (count++ == 0)
                example = name;
        }
    }
    if (count > 0 && warns(self))
        ctx_warn(self->c, "the model leaves %zu of the tensors in %s unused, such as %s", count,
                 self->source->folder, example);
}

static bool import_all(hp_ctx *c, import_source *source, hp_module *model, bool reads) {
    weight_import self = {.c = c, .source = source, .used = json_object()};
    self.buffers = reads ? memory_array(c, CONVERTED_AT_ONCE, 2 * sizeof *self.buffers) : NULL;
    for (role kind = 0; kind < ROLE_COUNT; kind++)
        take_all(&self, model, kind);
    if (!source->only && adapter_check_all_used(c, &source->beside))
        report_unused(&self);
    json_decref(self.used);
    memory_free(c, self.buffers);
    return ctx_ok(c);
}

bool import_check(hp_ctx *c, import_source *source, hp_module *model) {
    return import_all(c, source, model, false);
}

bool import_load(hp_ctx *c, import_source *source, hp_module *model) {
    return import_all(c, source, model, true) &&
           (source->only ||
            adapter_start_all(c, &source->weights, &source->beside, source->keeps_adapter, model));
}
