/* Runs a head and its loss a chunk of the classes at a time, on GEMM and the cross-entropy kernels.
 * Chunks of classes, rather than of tokens, read the weight once, and give each row of its gradient
 * in one piece. To the cross-entropy a chunk is like a shard of the vocabulary. The host only
 * reads the targets, so the same code drives a GPU, without waiting for it. */
#include "kernels/nn/linear_cross_entropy.h"

#include "common/dtype.h"
#include "device/gpu.h"
#include "kernels/buffers.h"
#include "kernels/map.h"
#include "kernels/math/indexing.h"
#include "kernels/math/row_format.h"
#include "runtime/context.h"

enum {
    CHUNK_LOGITS = 1 << 19,           /* few enough to stay in the cache between their uses */
    CLASS_STEP = CROSS_ENTROPY_BLOCK, /* so the size of the chunks decides no bit */
    MOST_CLASSES = 4 * CLASS_STEP,
    GPU_CHUNK_LOGITS = 1 << 25, /* enough for many waves of tiles */
    GPU_MOST_CLASSES = 32 * CLASS_STEP
};

/* The tokens that count, gathered, and the chunk of classes at hand. */
typedef struct head_pass {
    const linear_loss_arguments *a;
    int64_t size;    /* of an element */
    int64_t *places; /* [tokens]: each one's place among those that count, or else `count` */
    int64_t count;   /* of the tokens that count; the arrays below have that many rows */
    int64_t *picked; /* each one's token */
    int64_t *targets;
    const char *x;
    char *gathered_x; /* NULL if all tokens count, and `x` is the caller's */
    char *stats;
    char *grads; /* of the losses */
    char *logits;
    char *patched; /* a chunk of the weight, with the rows that stand in */

    int64_t chunk_size;
    int64_t first;   /* the chunk's first class, in this shard */
    int64_t classes; /* in the chunk */
    const char *weight;
    gemm_format format; /* of `weight` */
} head_pass;

static void *allocate(hp_ctx *c, const head_pass *self, int64_t rows, int64_t columns) {
    return kernel_allocate(c, (size_t)(rows * columns * self->size));
}

/* Gives `to` the rows of `from` [from_count, row_bytes] that the `count` indices name, and zeros
 * for an index outside those. */
static void select_rows(hp_ctx *c, void *to, const int64_t *indices, int64_t count,
                        const void *from, int64_t from_count, int64_t row_bytes) {
    kernel_index_select(c, &(index_select_arguments){.dtype = HP_FLOAT32,
                                                     .whole = (void *)from,
                                                     .picked = to,
                                                     .indices = indices,
                                                     .outer = 1,
                                                     .size = from_count,
                                                     .count = count,
                                                     .inner = row_bytes / (int64_t)sizeof(float)});
}

/* Copies the rows of the tokens that count, from those of all tokens. */
static void gather(hp_ctx *c, const head_pass *self, void *to, const void *from,
                   int64_t row_bytes) {
    select_rows(c, to, self->picked, self->count, from, self->a->tokens, row_bytes);
}

/* Finds the tokens that count, and sends the three lists about them to the device together. */
static void pick_tokens(hp_ctx *c, head_pass *self) {
    const linear_loss_arguments *a = self->a;
    for (int64_t token = 0; token < a->tokens; token++)
        self->count += a->targets[token] != a->ignore_index;
    size_t bytes = (size_t)(a->tokens + 2 * self->count) * sizeof(int64_t);
    int64_t *places = memory_allocate(c, bytes + 1);
    self->places = places ? kernel_allocate(c, bytes) : NULL;
    if (self->places) {
        int64_t *picked = places + a->tokens;
        int64_t *targets = picked + self->count;
        for (int64_t token = 0, place = 0; token < a->tokens; token++) {
            bool counts = a->targets[token] != a->ignore_index;
            places[token] = counts ? place : self->count;
            if (counts) {
                picked[place] = token;
                targets[place++] = a->targets[token];
            }
        }
        kernel_upload(c, self->places, places, bytes);
        self->picked = self->places + a->tokens;
        self->targets = self->picked + self->count;
    }
    memory_free(c, places);
}

static int64_t choose_chunk_size(const head_pass *self, bool is_on_gpu) {
    int64_t logits = is_on_gpu ? GPU_CHUNK_LOGITS : CHUNK_LOGITS;
    int64_t most = is_on_gpu ? GPU_MOST_CLASSES : MOST_CLASSES;
    int64_t fitting = round_up(divide_up(logits, max_i64(self->count, 1)), CLASS_STEP);
    return min_i64(min_i64(fitting, most), self->a->classes);
}

/* Call `end` even if it fails. */
static bool begin(hp_ctx *c, head_pass *self, const linear_loss_arguments *a) {
    *self = (head_pass){.a = a, .size = (int64_t)dtype_size(a->dtype)};
    pick_tokens(c, self);
    self->chunk_size = choose_chunk_size(self, gpu_current(c) != NULL);
    if (self->count < a->tokens)
        self->gathered_x = allocate(c, self, self->count, a->width);
    self->x = self->gathered_x ? self->gathered_x : a->x;
    self->stats = allocate(c, self, self->count, 2);
    self->grads = allocate(c, self, self->count, 1);
    self->logits = allocate(c, self, self->count, self->chunk_size);
    self->patched = allocate(c, self, a->row_count > 0 ? self->chunk_size : 0, a->width);
    if (ctx_ok(c) && self->gathered_x)
        gather(c, self, self->gathered_x, a->x, a->width * self->size);
    return ctx_ok(c);
}

static bool end(hp_ctx *c, head_pass *self) {
    void *arrays[] = {self->places, self->gathered_x, self->stats,
                      self->grads,  self->logits,     self->patched};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        kernel_free(c, arrays[i]);
    return ctx_ok(c);
}

/* The place in the chunk of the row that `row` stands in for, or -1. */
static int64_t column_of_row(const head_pass *self, int64_t row) {
    int64_t column = self->a->row_ids[row] - self->a->first_class - self->first;
    return column >= 0 && column < self->classes ? column : -1;
}

static int64_t weight_row_bytes(const head_pass *self) {
    const linear_loss_arguments *a = self->a;
    return a->weight_format == GEMM_NATIVE ? a->width * self->size
                                           : row_format_bytes(a->weight_format, a->width);
}

/* Replaces the chunk's weight by a copy in the dtype of the rows that stand in. */
static void copy_to_patched(hp_ctx *c, head_pass *self) {
    int64_t width = self->a->width;
    if (self->format == GEMM_NATIVE)
        kernel_copy(c, self->patched, self->weight, (size_t)(self->classes * width * self->size));
    else
        kernel_widen_rows(c, self->format, self->weight, (void *)self->patched, self->classes,
                          width);
    self->weight = self->patched;
    self->format = GEMM_NATIVE;
}

/* Moves on to the next chunk. False after the last. */
static bool next_chunk(hp_ctx *c, head_pass *self) {
    const linear_loss_arguments *a = self->a;
    int64_t row_bytes = a->width * self->size;
    self->first += self->classes;
    self->classes = min_i64(self->chunk_size, a->classes - self->first);
    self->weight = (const char *)a->weight + self->first * weight_row_bytes(self);
    self->format = a->weight_format;
    for (int64_t row = 0; row < a->row_count; row++) {
        int64_t column = column_of_row(self, row);
        if (column < 0)
            continue;
        if (self->weight != self->patched)
            copy_to_patched(c, self);
        kernel_copy(c, self->patched + column * row_bytes, (const char *)a->rows + row * row_bytes,
                    (size_t)row_bytes);
    }
    return self->classes > 0;
}

static gemm_operand matrix(const void *data, int64_t columns) {
    return (gemm_operand){.data = data, .row_stride = columns, .column_stride = 1};
}

static gemm_operand transposed(const void *data, int64_t columns) {
    return (gemm_operand){.data = data, .row_stride = 1, .column_stride = columns};
}

/* The chunk's weight, as `matrix` or `transposed` gives it. */
static gemm_operand weight_as(const head_pass *self, gemm_operand arrange(const void *, int64_t)) {
    gemm_operand weight = arrange(self->weight, row_format_stride(self->format, self->a->width));
    weight.format = self->format;
    return weight;
}

/* Where the chunk's logits lie for some of the tokens. */
typedef struct logit_rows {
    int64_t first; /* token */
    int64_t count;
    char *data;
    int64_t gap; /* the elements between the end of a row and the next */
} logit_rows;

/* Those of the first tokens, which are kept from forward to backward. */
static logit_rows kept_logits(const head_pass *self) {
    int64_t count = min_i64(self->a->kept_count, self->count);
    return (logit_rows){.count = count,
                        .data = count > 0 ? (char *)self->a->kept + self->first * self->size : NULL,
                        .gap = self->a->classes - self->classes};
}

/* Those in the pass's own array, from a token on. */
static logit_rows own_logits(const head_pass *self, int64_t first) {
    return (logit_rows){.first = first,
                        .count = self->count - first,
                        .data = self->logits + first * self->classes * self->size};
}

static bool compute_logits(hp_ctx *c, const head_pass *self, logit_rows out) {
    int64_t width = self->a->width;
    return kernel_gemm(
        c, &(gemm_arguments){.dtype = self->a->dtype,
                             .a = matrix(self->x + out.first * width * self->size, width),
                             .b = weight_as(self, transposed),
                             .out = out.data,
                             .out_gap = out.gap,
                             .rows = out.count,
                             .columns = self->classes,
                             .depth = width});
}

/* Copies the first tokens' logits from the pass's own array to where they are kept. */
static void keep_logits(hp_ctx *c, const head_pass *self, logit_rows kept) {
    hp_dtype dtype = self->a->dtype;
    map_run(c, &(map){.loop_dtype = dtype,
                      .input_count = 1,
                      .rank = 2,
                      .sizes = {kept.count, self->classes},
                      .arrays = {
                          {.data = kept.data, .dtype = dtype, .strides = {self->a->classes, 1}},
                          {.data = self->logits, .dtype = dtype, .strides = {self->classes, 1}}}});
}

static cross_entropy_arguments describe_chunk(const head_pass *self, logit_rows logits) {
    return (cross_entropy_arguments){.logits = logits.data,
                                     .logits_gap = logits.gap,
                                     .targets = self->targets + logits.first,
                                     .stats = self->stats + 2 * logits.first * self->size,
                                     .rows = logits.count,
                                     .classes = self->classes,
                                     .ignore_index = self->a->ignore_index,
                                     .first_class = self->a->first_class + self->first,
                                     .softcap = self->a->softcap,
                                     .continues = self->first > 0};
}

/* Where only some logits are kept, a copy takes less than a second product would. */
static void forward_chunk(hp_ctx *c, const head_pass *self, cross_entropy_partial *partials) {
    logit_rows kept = kept_logits(self);
    logit_rows all = kept.count == self->count ? kept : own_logits(self, 0);
    if (!compute_logits(c, self, all))
        return;
    if (kept.count > 0 && kept.count < self->count)
        keep_logits(c, self, kept);
    cross_entropy_arguments chunk = describe_chunk(self, all);
    chunk.partials = partials;
    kernel_cross_entropy_partials(c, self->a->dtype, &chunk);
}

/* Fills `out` from `partials`, which have room for one more. What is not used is still defined, and
 * the same however the classes are sharded. */
static void finish_forward(hp_ctx *c, const head_pass *self, cross_entropy_partial *partials,
                           cross_entropy_partial *out) {
    const linear_loss_arguments *a = self->a;
    cross_entropy_partial ignored = {.total = a->first_class == 0};
    if (self->count < a->tokens)
        kernel_upload(c, partials + self->count, &ignored, sizeof ignored);
    select_rows(c, out, self->places, a->tokens, partials, self->count + 1, sizeof *out);
    int64_t row_bytes = a->classes * self->size;
    if (a->kept_count > self->count)
        kernel_zero(c, (char *)a->kept + self->count * row_bytes,
                    (size_t)((a->kept_count - self->count) * row_bytes));
}

bool kernel_linear_loss(hp_ctx *c, const linear_loss_arguments *a, cross_entropy_partial *out) {
    head_pass self;
    cross_entropy_partial *partials =
        begin(c, &self, a) ? kernel_allocate(c, (size_t)(self.count + 1) * sizeof *partials) : NULL;
    while (partials && ctx_ok(c) && next_chunk(c, &self))
        forward_chunk(c, &self, partials);
    if (partials && ctx_ok(c))
        finish_forward(c, &self, partials, out);
    kernel_free(c, partials);
    return end(c, &self);
}

/* ---- Backward ---- */

/* The gradient of `count` rows of the chunk's weight, from `column` on. The logits have been
 * replaced by their gradients. */
static void multiply_by_tokens(hp_ctx *c, const head_pass *self, int64_t column, int64_t count,
                               void *out) {
    kernel_gemm(
        c, &(gemm_arguments){.dtype = self->a->dtype,
                             .a = transposed(self->logits + column * self->size, self->classes),
                             .b = matrix(self->x, self->a->width),
                             .out = out,
                             .rows = count,
                             .columns = self->a->width,
                             .depth = self->count});
}

/* A row that another stands in for has no gradient. */
static void differentiate_weight(hp_ctx *c, const head_pass *self) {
    const linear_loss_arguments *a = self->a;
    int64_t row_bytes = a->width * self->size;
    char *chunk = a->weight_grad ? (char *)a->weight_grad + self->first * row_bytes : NULL;
    if (chunk)
        multiply_by_tokens(c, self, 0, self->classes, chunk);
    for (int64_t row = 0; row < a->row_count; row++) {
        int64_t column = column_of_row(self, row);
        if (column >= 0 && chunk)
            kernel_zero(c, chunk + column * row_bytes, (size_t)row_bytes);
        if (column >= 0 && a->rows_grad)
            multiply_by_tokens(c, self, column, 1, (char *)a->rows_grad + row * row_bytes);
    }
}

/* Writes the gradients of some logits into the pass's own array. */
static void differentiate_logits(hp_ctx *c, const head_pass *self, logit_rows logits) {
    cross_entropy_arguments chunk = describe_chunk(self, logits);
    chunk.grad = self->grads + logits.first * self->size;
    chunk.out = own_logits(self, logits.first).data;
    kernel_cross_entropy_backward(c, self->a->dtype, &chunk);
}

/* Adds the chunk's part to `x_grads` [count, width], unless that is NULL. */
static void backward_chunk(hp_ctx *c, const head_pass *self, void *x_grads) {
    const linear_loss_arguments *a = self->a;
    logit_rows kept = kept_logits(self);
    logit_rows others = own_logits(self, kept.count);
    if (!compute_logits(c, self, others))
        return;
    differentiate_logits(c, self, others);
    differentiate_logits(c, self, kept);
    if (x_grads)
        kernel_gemm(c, &(gemm_arguments){.dtype = a->dtype,
                                         .a = matrix(self->logits, self->classes),
                                         .b = weight_as(self, matrix),
                                         .out = x_grads,
                                         .accumulates = self->first > 0,
                                         .rows = self->count,
                                         .columns = a->width,
                                         .depth = self->classes});
    differentiate_weight(c, self);
}

static void backward_chunks(hp_ctx *c, head_pass *self, void *x_grads) {
    const linear_loss_arguments *a = self->a;
    gather(c, self, self->stats, a->stats, 2 * self->size);
    gather(c, self, self->grads, a->grad, self->size);
    if (a->rows_grad) /* those of other shards stay so */
        kernel_zero(c, a->rows_grad, (size_t)(a->row_count * a->width * self->size));
    while (ctx_ok(c) && next_chunk(c, self))
        backward_chunk(c, self, x_grads);
}

static void backward_and_scatter(hp_ctx *c, head_pass *self) {
    const linear_loss_arguments *a = self->a;
    char *x_grads = allocate(c, self, self->count, a->width);
    if (!x_grads)
        return;
    backward_chunks(c, self, x_grads);
    select_rows(c, a->x_grad, self->places, a->tokens, x_grads, self->count, a->width * self->size);
    kernel_free(c, x_grads);
}

bool kernel_linear_loss_backward(hp_ctx *c, const linear_loss_arguments *a) {
    head_pass self;
    if (!begin(c, &self, a))
        return end(c, &self);
    if (a->x_grad && self.gathered_x)
        backward_and_scatter(c, &self);
    else
        backward_chunks(c, &self, a->x_grad);
    return end(c, &self);
}

/* ---- In a dry run ---- */

static int64_t product_scratch_bytes(const hp_ctx *c, gemm_operand a, gemm_operand b, int64_t rows,
                                     int64_t columns, int64_t depth) {
    return gpu_gemm_scratch_bytes(
        c, &(gemm_arguments){.a = a, .b = b, .rows = rows, .columns = columns, .depth = depth});
}

/* The most that one of the chunk's products takes. */
static int64_t chunk_scratch_bytes(const hp_ctx *c, const head_pass *self,
                                   linear_loss_products products) {
    int64_t width = self->a->width;
    int64_t classes = self->classes;
    int64_t bytes = product_scratch_bytes(c, matrix(NULL, width), weight_as(self, transposed),
                                          products.logit_rows, classes, width);
    if (products.has_x_grad)
        bytes =
            max_i64(bytes, product_scratch_bytes(c, matrix(NULL, classes), weight_as(self, matrix),
                                                 self->count, width, classes));
    if (products.has_weight_grad)
        bytes =
            max_i64(bytes, product_scratch_bytes(c, transposed(NULL, classes), matrix(NULL, width),
                                                 classes, width, self->count));
    return bytes;
}

/* The most is taken where one target is ignored, so that the other tokens are gathered. The last
 * chunk is smaller, but its logits may need an aligned copy. */
int64_t gpu_linear_loss_scratch_bytes(const hp_ctx *c, const linear_loss_arguments *a,
                                      linear_loss_products products) {
    head_pass self = {.a = a, .count = a->tokens, .format = a->weight_format};
    int64_t chunk_size = choose_chunk_size(&self, true);
    int64_t gathered = a->tokens * a->width * (1 + products.has_x_grad);
    int64_t patched = a->row_count > 0 ? chunk_size * a->width : 0;
    self.classes = chunk_size;
    int64_t of_whole = chunk_scratch_bytes(c, &self, products);
    self.classes = a->classes % max_i64(chunk_size, 1);
    int64_t of_last = chunk_scratch_bytes(c, &self, products);
    return (a->tokens * chunk_size + gathered + patched) * (int64_t)dtype_size(a->dtype) +
           max_i64(of_whole, of_last);
}
