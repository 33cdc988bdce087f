/* Launches attention. A thread takes whole KV heads of a document, so no two add to one key's
 * gradient. A family's kernel sees each document as a sequence of its own, so no score between two
 * documents is computed, and a document's bits do not depend on its neighbours. */
#include "kernels/nn/attention.h"

#include "common/dtype.h"
#include "kernels/family.h"
#include "runtime/context.h"

enum { ELEMENTS_PER_SCORE = 4 }; /* a score's work, as so many elements of a simple loop */

static bool launch_whole(hp_ctx *c, pool_task *kernel, const attention_arguments *a) {
    pool_work work = {
        .task = kernel,
        .arguments = a,
        .count = a->batch * a->kv_head_count,
        .grain = pool_grain_for(a->query_count * a->key_count * ELEMENTS_PER_SCORE),
        .scratch_bytes = (size_t)attention_scratch_elements(a) * sizeof(float),
    };
    return pool_run(c, &work);
}

/* ---- Several documents in a sequence ---- */

typedef struct document_work {
    const attention_arguments *whole;
    pool_task *kernel;
    int64_t element_size;
    int64_t documents;
    const int64_t *starts; /* of each document, and then the sequence's end */
} document_work;

static void advance(head_array *array, int64_t elements, int64_t element_size) {
    if (array->data)
        array->data = (char *)array->data + elements * element_size;
}

static attention_arguments narrow_to_document(const document_work *self, int64_t document) {
    attention_arguments a = *self->whole;
    a.first_row = self->starts[document];
    a.query_count = self->starts[document + 1] - a.first_row;
    a.key_count = a.query_count;
    head_array *arrays[] = {&a.queries, &a.keys, &a.values,     &a.mask,     &a.out,
                            &a.stats,   &a.grad, &a.query_grad, &a.key_grad, &a.value_grad};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        advance(arrays[i], a.first_row * arrays[i]->row_stride, self->element_size);
    advance(&a.mask, a.first_row, self->element_size);
    return a;
}

/* An item is one KV head of one document. The documents count fastest, so that each thread's share
 * has long and short ones alike. */
static void attend_to_documents(const void *arguments, piece part) {
    const document_work *self = arguments;
    for (int64_t item = part.begin; item < part.end; item++) {
        attention_arguments a = narrow_to_document(self, item % self->documents);
        int64_t head = item / self->documents;
        self->kernel(&a, (piece){.begin = head, .end = head + 1, .scratch = part.scratch});
    }
}

static bool launch_documents(hp_ctx *c, pool_task *kernel, hp_dtype dtype,
                             const attention_arguments *a) {
    int64_t *starts = memory_array(c, (size_t)a->query_count + 1, sizeof *starts);
    if (!starts)
        return false;
    int64_t documents = 0;
    attention_arguments longest = *a;
    longest.key_count = 0;
    for (int64_t end = 1; end <= a->query_count; end++) {
        if (end < a->query_count && a->positions[end] != 0)
            continue;
        longest.key_count = max_i64(longest.key_count, end - starts[documents]);
        starts[++documents] = end;
    }
    document_work items = {.whole = a,
                           .kernel = kernel,
                           .element_size = (int64_t)dtype_size(dtype),
                           .documents = documents,
                           .starts = starts};
    pool_work work = {
        .task = attend_to_documents,
        .arguments = &items,
        .count = a->batch * a->kv_head_count * documents,
        .grain = pool_grain_for(longest.key_count * longest.key_count * ELEMENTS_PER_SCORE),
        .scratch_bytes = (size_t)attention_scratch_elements(&longest) * sizeof(float),
    };
    bool is_done = pool_run(c, &work);
    memory_free(c, starts);
    return is_done;
}

/* ---- One query, as in generation ---- */

static bool is_one_query_on_all_keys(const attention_arguments *a) {
    return a->query_count == 1 && !a->mask.data && a->dropout.threshold == 0 &&
           (!a->causal || a->query_offset + 1 >= a->key_count);
}

/* Takes the heads that share a KV head as the queries of one head. A vector kernel then passes over
 * the keys once for them all. */
static attention_arguments fold_heads(attention_arguments a) {
    int64_t group = a.head_count / a.kv_head_count;
    head_array *arrays[] = {&a.queries, &a.out, &a.stats};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        arrays[i]->row_stride = arrays[i]->head_stride;
        arrays[i]->head_stride *= group;
    }
    a.head_count = a.kv_head_count;
    a.query_count = group;
    a.causal = false;
    return a;
}

bool kernel_attention(hp_ctx *c, hp_dtype dtype, const attention_arguments *a) {
    pool_task *kernel = kernels_for(c, dtype)->attention;
    if (a->positions)
        return launch_documents(c, kernel, dtype, a);
    attention_arguments whole = is_one_query_on_all_keys(a) ? fold_heads(*a) : *a;
    return launch_whole(c, kernel, &whole);
}

bool kernel_attention_backward(hp_ctx *c, hp_dtype dtype, const attention_arguments *a) {
    pool_task *kernel = kernels_for(c, dtype)->attention_backward;
    return a->positions ? launch_documents(c, kernel, dtype, a) : launch_whole(c, kernel, a);
}
