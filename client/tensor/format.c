/* Prints a tensor's values as text, for hp_tensor_format. */
#include <complex.h>
#include <inttypes.h>

#include "runtime/scoped_text.h"
#include "tensor/compact.h"
#include "tensor/copy.h"
#include "tensor/transfer.h"

enum { MOST_SHOWN_WHOLE = 1000, SHOWN_AT_EACH_END = 3 };

static void write_element(hp_ctx *c, FILE *out, const tensor *t, int64_t offset) {
    float widened;
    strided_span element = strided_span_dense(&widened, HP_FLOAT32);
    if (tensor_is_compact(t))
        compact_read(t->storage, t->offset + offset, 1, &widened);
    else
        element = strided_span_skip(strided_span_dense(tensor_host_data(c, t), t->dtype), offset);
    int64_t integer;
    double real;
    switch (dtype_kind_of(t->dtype)) {
    case KIND_BOOL:
        fputs(*(uint8_t *)element.data ? "true" : "false", out);
        break;
    case KIND_INTEGER:
        convert_span(strided_span_dense(&integer, HP_INT64), element, 1);
        fprintf(out, "%" PRId64, integer);
        break;
    case KIND_FLOATING:
        convert_span(strided_span_dense(&real, HP_FLOAT64), element, 1);
        fprintf(out, "%.6g", real);
        break;
    case KIND_COMPLEX:
        fprintf(out, "%.6g%+.6gi", crealf(*(complex64 *)element.data),
                cimagf(*(complex64 *)element.data));
        break;
    }
}

static void write_from(hp_ctx *c, FILE *out, const tensor *t, int dimension, int64_t offset) {
    if (dimension == t->shape.rank) {
        write_element(c, out, t, offset);
        return;
    }
    int64_t size = t->shape.sizes[dimension];
    bool is_cut = tensor_count(t) > MOST_SHOWN_WHOLE && size > 2 * SHOWN_AT_EACH_END;
    phrase separator = dimension + 1 == t->shape.rank ? phrase_format(", ")
                                                      : phrase_format(",\n%*s", dimension + 1, "");
    fputc('[', out);
    for (int64_t i = 0; i < size; i++) {
        if (i > 0)
            fputs(separator.text, out);
        if (is_cut && i == SHOWN_AT_EACH_END) {
            fprintf(out, "...%s", separator.text);
            i = size - SHOWN_AT_EACH_END;
        }
        write_from(c, out, t, dimension + 1, offset + i * t->strides[dimension]);
    }
    fputc(']', out);
}

static void write_values(hp_ctx *c, FILE *out, const tensor *t) {
    host_staging staged = host_staging_begin(c, t, HOST_READ);
    if (staged.on_host)
        write_from(c, out, staged.on_host, 0, 0);
    host_staging_end(c, &staged);
}

static void write_tensor(hp_ctx *c, FILE *out, const void *subject) {
    const tensor *t = subject;
    c->tensor->data_reads++;
    tensor local = tensor_local(t);
    if (tensor_is_meta(t))
        fputs("meta", out);
    else if (tensor_count(&local) == 0)
        fputs("[]", out);
    else
        write_values(c, out, &local);
    fprintf(out, " (%s%s", t->layout ? "this worker's part of " : "", tensor_summary(t).text);
    if (tensor_is_on_gpu(t))
        fprintf(out, ", on %s", tensor_device(t)->name);
    fputs(t->requires_grad ? ", requires grad)" : ")", out);
}

const char *hp_tensor_format(hp_ctx *c, hp_tensor t) {
    return scoped_text(c, write_tensor, tensor_of(c, t));
}
