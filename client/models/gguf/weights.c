/* Chooses each tensor's type, and reads, rearranges, encodes and writes one parameter at a time. */
#include "models/gguf/weights.h"

#include "hp/hp.h"
#include "kernels/math/quantize.h"
#include "models/export.h"
#include "models/gguf/tensor_map.h"
#include "models/model_folder.h"
#include "nn/lora.h"
#include "tensor/compact.h"
#include "tensor/copy.h"
#include "tensor/transfer.h"

enum { ENCODED_AT_ONCE = 1 << 16 };

/* A parameter on its way into the file. */
typedef struct gguf_tensor {
    gguf_tensor_map map;
    int64_t rows; /* 0 in a vector */
    int64_t columns;
    ggml_type type;
    bool is_unquantized; /* against the wish for a quantized type */
} gguf_tensor;

/* As in llama-quantize, the head has more bits than q4_0, since its errors reach the logits
 * undiluted. */
static bool plan_tensor(hp_ctx *c, const gguf_weights *self, const parameter *entry,
                        gguf_tensor *out) {
    const shape *of = &entry->value->shape;
    *out = (gguf_tensor){.columns = shape_count(of), .type = GGML_F32};
    if (!gguf_tensor_map_find(c, self->architecture, entry->path->text, &out->map) || of->rank != 2)
        return ctx_ok(c);
    out->rows = of->sizes[out->map.is_transposed];
    out->columns = of->sizes[!out->map.is_transposed];
    if (out->map.stays_float32)
        return true;
    out->is_unquantized = self->type != GGML_F16 && out->columns % QUANTIZED_BLOCK != 0;
    if (out->is_unquantized)
        out->type = GGML_F16;
    else
        out->type = self->type == GGML_Q4_0 && out->map.is_head ? GGML_Q8_0 : self->type;
    return true;
}

/* A tied head, if the file has to have it a second time; or NULL. */
static const parameter *find_repeated_head(const gguf_weights *self) {
    const gguf_target *target = self->architecture->target;
    const hp_module *head = module_find(self->model, "lm_head", strlen("lm_head"));
    const parameter *weight = head ? module_find_own(head, ROLE_PARAMETER, "weight") : NULL;
    bool is_tied = weight && weight->path != weight->value->parameter_path;
    return is_tied && target && target->needs_stored_head ? weight : NULL;
}

static void describe_parameter(hp_ctx *c, const gguf_weights *self, const parameter *entry,
                               gguf_header *header, int64_t *unquantized) {
    gguf_tensor planned;
    if (!entry || lora_owns(entry->path->text) || !plan_tensor(c, self, entry, &planned))
        return;
    gguf_add_tensor(header, planned.map.name.text, planned.type, planned.rows, planned.columns);
    *unquantized += planned.is_unquantized;
}

bool gguf_weights_describe(hp_ctx *c, const gguf_weights *self, gguf_header *header,
                           int64_t *unquantized) {
    gguf_rope_factors factors[GGUF_MOST_ROPE_TENSORS];
    int count = gguf_architecture_rope_factors(self->architecture, factors);
    for (int i = 0; i < count; i++)
        gguf_add_tensor(header, factors[i].name, GGML_F32, 0, factors[i].count);
    const parameter_list *all = module_list(c, self->model, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count && ctx_ok(c); i++)
        describe_parameter(c, self, &all->items[i], header, unquantized);
    describe_parameter(c, self, find_repeated_head(self), header, unquantized);
    return ctx_ok(c);
}

/* Gives `x` in the file's order, in which the outputs are the first dimension. */
static hp_tensor rearrange(hp_ctx *c, const gguf_tensor *planned, hp_tensor x) {
    const gguf_tensor_map *how = &planned->map;
    if (how->is_transposed && planned->rows > 0)
        x = hp_transpose(c, x, 0, 1);
    int64_t outputs = hp_tensor_size(c, x, 0);
    if (how->adds_one)
        x = hp_add(c, x, hp_number(c, 1));
    if (how->scaled_outputs > 0 && how->scale != 1) {
        hp_tensor scaled = hp_slice(c, x, 0, 0, how->scaled_outputs, 1);
        hp_tensor parts[] = {hp_mul(c, scaled, hp_number(c, how->scale)),
                             hp_slice(c, x, 0, how->scaled_outputs, outputs, 1)};
        x = hp_cat(c, parts, COUNT_OF(parts), 0);
    }
    int64_t head_dim = how->rotary_head_dim;
    if (head_dim > 0) /* from [heads, 2, head_dim / 2, in] to [heads, head_dim / 2, 2, in] */
        x = hp_transpose(c, hp_reshape(c, x, HP_INTS(outputs / head_dim, 2, head_dim / 2, -1)), 1,
                         2);
    return x;
}

static void write_values(hp_ctx *c, const char *name, ggml_type type, const float *values,
                         int64_t count, output_file *file) {
    void *encoded = memory_allocate(c, (size_t)ggml_bytes(type, ENCODED_AT_ONCE));
    for (int64_t done = 0; done < count && ctx_ok(c); done += ENCODED_AT_ONCE) {
        int64_t length = min_i64(count - done, ENCODED_AT_ONCE);
        if (ggml_encode(type, values + done, length, encoded))
            output_write(file, encoded, (size_t)ggml_bytes(type, length));
        else
            ctx_set_error(c, HP_ERROR_NUMERIC,
                          "%s has the value %g, which GGUF cannot hold; did the training diverge?",
                          name, (double)kernel_extreme_value(values + done, length));
    }
    gguf_end_tensor(file);
    memory_free(c, encoded);
}

/* Gathering copies a parameter, which a plain model can do without. */
static bool needs_gathering(hp_ctx *c, hp_module *model) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count; i++)
        if (lora_owns(all->items[i].path->text))
            return true;
    return model->parallel || model->base_loader;
}

static void write_parameter(hp_ctx *c, const gguf_weights *self, const parameter *entry,
                            output_file *file) {
    gguf_tensor planned;
    if (!plan_tensor(c, self, entry, &planned))
        return;
    scope opened = scope_open(c);
    hp_tensor merged = needs_gathering(c, self->model)
                           ? export_gather_merged(c, self->model, entry)
                           : scope_adopt(c, tensor_to(c, entry->value, &cpu_device));
    tensor *arranged = tensor_of(c, rearrange(c, &planned, merged));
    tensor *dense = arranged ? tensor_dense(c, arranged, HP_FLOAT32) : NULL;
    if (dense)
        write_values(c, entry->path->text, planned.type, tensor_host_data(c, dense),
                     tensor_count(dense), file);
    object_release(c, dense);
    scope_close(c, opened);
}

/* A parameter without values has memory only while it is written. */
static void load_and_write(hp_ctx *c, const gguf_weights *self, const parameter *entry,
                           output_file *file) {
    if (!entry || lora_owns(entry->path->text) || !ctx_ok(c) || file->error != 0)
        return;
    tensor *value = entry->value;
    if (tensor_is_compact(value)) {
        if (module_load_base(c, self->model))
            write_parameter(c, self, entry, file);
        return;
    }
    bool was_on_meta = tensor_is_meta(value);
    if (was_on_meta)
        module_move_value(c, value, &cpu_device);
    if (!value->storage->is_uninitialized ||
        model_folder_load_one(c, self->model, self->source, self->reading, value))
        write_parameter(c, self, entry, file);
    if (was_on_meta)
        module_move_value(c, value, &meta_device);
}

bool gguf_weights_write(hp_ctx *c, const gguf_weights *self, output_file *file) {
    gguf_rope_factors factors[GGUF_MOST_ROPE_TENSORS];
    int count = gguf_architecture_rope_factors(self->architecture, factors);
    for (int i = 0; i < count; i++)
        write_values(c, "RoPE's scaling", GGML_F32, factors[i].values, factors[i].count, file);
    const parameter_list *all = module_list(c, self->model, ROLE_PARAMETER);
    bool was_enabled = c->mode.grad_enabled;
    c->mode.grad_enabled = false;
    for (size_t i = 0; all && i < all->count; i++)
        load_and_write(c, self, &all->items[i], file);
    load_and_write(c, self, find_repeated_head(self), file);
    c->mode.grad_enabled = was_enabled;
    return ctx_ok(c);
}
