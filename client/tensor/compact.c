/* Lays out the storage of compact tensors, and widens it. */
#include "tensor/compact.h"

#include "device/gpu.h"
#include "kernels/math/quantize.h"
#include "kernels/math/row_format.h"

bool compact_is_whole(const tensor *t) {
    tensor local = tensor_local(t);
    return local.shape.rank == 2 && local.offset == 0 && tensor_is_row_major(&local) &&
           local.shape.sizes[0] == t->storage->compact.rows &&
           local.shape.sizes[1] == t->storage->compact.columns;
}

int64_t compact_row_bytes(const storage *contents) {
    return row_format_bytes(contents->compact.format, contents->compact.columns);
}

gemm_operand compact_operand(const tensor *t, bool transposed) {
    const compact_form *form = &t->storage->compact;
    int64_t stride = row_format_stride(form->format, form->columns);
    return (gemm_operand){.data = t->storage->data,
                          .format = form->format,
                          .row_stride = transposed ? 1 : stride,
                          .column_stride = transposed ? stride : 1};
}

/* Whether a part of a row consists of the blocks that the whole row has. */
static bool keeps_blocks(const stripe *columns) {
    return columns->start % QUANTIZED_BLOCK == 0 &&
           (columns->blocks == 1 || (columns->block_length % QUANTIZED_BLOCK == 0 &&
                                     columns->count % QUANTIZED_BLOCK == 0));
}

static void replace_storage(hp_ctx *c, tensor *value, storage *fresh, compact_form form) {
    fresh->compact = form;
    fresh->is_parameter = true;
    object_release(c, value->storage);
    value->storage = fresh;
}

static const device *destination_of(const hp_ctx *c, const tensor *value) {
    if (!tensor_is_meta(value))
        return tensor_device(value);
    return tensor_is_compact(value) ? value->storage->compact.destination : c->tensor->device;
}

/* A weight has the same values under every plan. So a tile that cuts through its blocks cannot have
 * blocks of its own, and holds their values as float32. */
void compact_plan(hp_ctx *c, tensor *value, gemm_format rounding) {
    tile own = tensor_tile(value);
    tensor local = tensor_local(value);
    bool cuts_blocks = gemm_is_in_blocks(rounding) && !keeps_blocks(&own.stripes[1]);
    compact_form form = {.is_set = true,
                         .rounding = rounding,
                         .format = cuts_blocks ? GEMM_NATIVE : rounding,
                         .rows = local.shape.sizes[0],
                         .columns = local.shape.sizes[1],
                         .destination = destination_of(c, value)};
    int64_t bytes = form.rows * row_format_bytes(form.format, form.columns);
    storage *fresh = storage_create(c, (size_t)bytes, &meta_device);
    if (!fresh)
        return;
    replace_storage(c, value, fresh, form);
    tensor_make_row_major(&local);
    value->offset = 0;
    value->strides[0] = local.strides[0];
    value->strides[1] = local.strides[1];
}

void compact_attach(hp_ctx *c, tensor *value, const void *data, void *owner) {
    compact_form form = value->storage->compact;
    size_t bytes = value->storage->bytes;
    bool uploads = form.destination->gpu != NULL;
    storage *fresh =
        uploads ? storage_create(c, bytes, form.destination) : storage_create(c, 0, &cpu_device);
    if (!fresh)
        return;
    if (!uploads) {
        fresh->data = (void *)data;
        fresh->bytes = bytes;
        fresh->owner = object_retain(owner);
    } else if (!storage_upload(c, fresh, 0, data, bytes)) {
        object_release(c, fresh);
        return;
    }
    replace_storage(c, value, fresh, form);
}

void compact_read(const storage *contents, int64_t first, int64_t count, float *values) {
    int64_t columns = contents->compact.columns;
    int64_t row_bytes = compact_row_bytes(contents);
    for (int64_t done = 0, length; done < count; done += length) {
        const char *row = (const char *)contents->data + (first + done) / columns * row_bytes;
        int64_t column = (first + done) % columns;
        length = min_i64(count - done, columns - column);
        kernel_widen_row(contents->compact.format, row, column, length, values + done);
    }
}

static void widen(hp_ctx *c, const storage *from, storage *to) {
    const compact_form *form = &from->compact;
    gpu *before = gpu_make_current(c, from->device->gpu);
    kernel_widen_rows(c, form->format, from->data, to->data, form->rows, form->columns);
    gpu_make_current(c, before);
}

tensor *compact_widen(hp_ctx *c, const tensor *t, const device *where) {
    const compact_form *form = &t->storage->compact;
    size_t bytes = (size_t)(form->rows * form->columns) * sizeof(float);
    tensor *view = tensor_alias_in(c, t, storage_create(c, bytes, where));
    if (view && where != &meta_device)
        widen(c, t->storage, view->storage);
    return view;
}

bool compact_refuse(hp_ctx *c, const tensor *t, const char *action) {
    return !tensor_is_compact(t) ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "%s is a base weight, which hp_model_set_base_dtype has made read-only, so it "
                    "cannot %s; hp_clone gives a copy that can",
                    t->parameter_path ? t->parameter_path->text : tensor_summary(t).text, action);
}
