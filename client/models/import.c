/* Matches a model's parameters with stored tensors, and converts the slices that it needs. */
#include "models/import.h"

#include <fnmatch.h>
#include <string.h>

#include "kernels/convert.h"
#include "nn/init.h"
#include "nn/lora.h"

enum { CONVERTED_AT_ONCE = 1 << 15 };

typedef struct import {
    hp_ctx *c;
    const weight_files *files;
    const char *folder;
    const parameter_list *all;
    const char **sources; /* for each of those, the name that it was found under; or NULL */
    json_t *used;         /* the stored names, as keys */
    double *buffers;      /* two of CONVERTED_AT_ONCE; NULL if it only checks */
} import;

typedef struct slice {
    const import *home;
    const safetensors *file;
    stored_tensor stored;
    const tensor *target;
    bool compares; /* it has its values already, under a tied name */
    bool differs;
} slice;

static bool read_run(void *user, int64_t stored_first, int64_t own_first, int64_t count) {
    slice *self = user;
    strip stored = {self->home->buffers, 1, (hp_dtype)self->stored.form.dtype};
    strip converted = {self->home->buffers + CONVERTED_AT_ONCE, 1, self->target->dtype};
    int64_t stored_size = (int64_t)dtype_size(stored.dtype);
    for (int64_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        int64_t length = min_i64(count - done, CONVERTED_AT_ONCE);
        strip own = strip_advanced((strip){tensor_data(self->target), 1, converted.dtype},
                                   own_first + done);
        failure why;
        if (!input_read(&self->file->file,
                        self->stored.offset + (stored_first + done) * stored_size, stored.data,
                        (size_t)(length * stored_size), &why))
            return file_check(self->home->c, false, &why);
        convert_strip(self->compares ? converted : own, stored, length);
        if (self->compares &&
            memcmp(converted.data, own.data, (size_t)length * dtype_size(own.dtype)) != 0)
            self->differs = true;
    }
    return true;
}

static bool check_form(const slice *self, const char *name) {
    const stored_form *form = &self->stored.form;
    hp_ctx *c = self->home->c;
    if (form->dtype == 0 || dtype_kind_of((hp_dtype)form->dtype) != KIND_FLOATING)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s: %s is %s; F32, F16 and BF16 are supported",
                        self->file->file.path, name, form->dtype_name);
    return shape_is(&self->target->shape, form->sizes, form->rank) ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s: %s is %s, but config.json makes it %s",
                    self->file->file.path, name, phrase_shape(form->sizes, (size_t)form->rank).text,
                    shape_describe(&self->target->shape).text);
}

static void read_slice(slice *self, const char *name, const char *earlier_name) {
    hp_ctx *c = self->home->c;
    const tensor *target = self->target;
    if (!self->home->buffers || target->is_elsewhere || !tensor_check_has_data(c, target))
        return;
    tile whole = tile_whole(target->shape.sizes, target->shape.rank);
    tile own = tensor_tile(target);
    self->compares = earlier_name != NULL;
    if (tile_visit_overlap(&whole, &own, read_run, self))
        storage_note_change(target->storage);
    if (self->differs)
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s: %s and %s differ, but config.json ties them; set tie_word_embeddings to "
                      "false there",
                      self->home->folder, earlier_name, name);
}

/* A model that was saved without its head lacks the first part of each name. */
static void take_parameter(const import *self, const parameter *entry) {
    const char *name = entry->site->path;
    slice found = {self, .target = entry->value};
    found.file = weight_files_find(self->files, name, &found.stored);
    if (!found.file && strchr(name, '.')) {
        name = strchr(name, '.') + 1;
        found.file = weight_files_find(self->files, name, &found.stored);
    }
    if (!found.file || !check_form(&found, name))
        return;
    size_t number = 0;
    while (self->all->items[number].value != entry->value)
        number++;
    read_slice(&found, name, self->sources[number]);
    self->sources[number] = name;
    json_object_set_new(self->used, name, json_null());
}

static void walk(const import *self, hp_module *m) {
    const parameter_list *own = &m->own[ROLE_PARAMETER];
    for (size_t i = 0; i < own->count && ctx_ok(self->c); i++) {
        const parameter *entry = &own->items[i];
        if (!lora_owns(entry->site->path))
            take_parameter(self, entry);
        else if (self->buffers && !entry->value->is_elsewhere)
            init_again(self->c, m, entry);
    }
    for (size_t i = 0; i < m->child_count; i++)
        walk(self, m->children[i]);
}

static void check_none_is_missing(const import *self) {
    for (size_t i = 0; i < self->all->count; i++)
        if (!self->sources[i] && !lora_owns(self->all->items[i].site->path))
            ctx_set_error(self->c, HP_ERROR_FILE, "the weights in %s have no %s", self->folder,
                          self->all->items[i].site->path);
}

/* Older releases of `transformers` stored these, which are computed. */
static bool is_known_buffer(const char *name) {
    static const char *const PATTERNS[] = {"*.attn.bias", "*.attn.masked_bias", "*.inv_freq"};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (fnmatch(PATTERNS[i], name, 0) == 0)
            return true;
    return false;
}

static void warn_of_unused(const import *self) {
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < self->files->count; i++) {
        const char *name;
        json_t *entry;
        json_object_foreach (self->files->files[i].entries, name, entry) {
            if (!json_object_get(self->used, name) && !is_known_buffer(name) && count++ == 0)
                example = name;
        }
    }
    if (count > 0)
        ctx_warn(self->c,
                 "the model that config.json describes leaves %zu of the tensors in %s unused, "
                 "such as %s",
                 count, self->folder, example);
}

static bool run(hp_ctx *c, const weight_files *files, hp_module *model, const char *folder,
                bool reads) {
import self = {c, files, folder, module_list(c, model, ROLE_PARAMETER) };
    self.sources = self.all ? memory_array(c, self.all->count, sizeof *self.sources) : NULL;
    self.buffers = reads ? memory_array(c, CONVERTED_AT_ONCE, 2 * sizeof *self.buffers) : NULL;
    self.used = json_object();
    if (self.sources && ctx_ok(c)) {
        walk(&self, model);
        check_none_is_missing(&self);
    }
    if (!reads && ctx_ok(c) && c->rank <= 0)
        warn_of_unused(&self);
    json_decref(self.used);
    memory_free(c, self.sources);
    memory_free(c, self.buffers);
    return ctx_ok(c);
}

bool import_check(hp_ctx *c, const weight_files *files, hp_module *model, const char *folder) {
    return run(c, files, model, folder, false);
}

bool import_load(hp_ctx *c, const weight_files *files, hp_module *model, const char *folder) {
    return run(c, files, model, folder, true);
}
