/* The reference attention, one query and one key at a time. */
#include "kernels/nn/attention.h"
#include "kernels/float64/scores.h"

/* The query that is being worked on. */
typedef struct query_row {
    const attention_arguments *a;
    attention_job job;
    int64_t batch;
    int64_t head;
    int64_t kv_head;
    int64_t row;
    interval keys; /* of the part, that it sees */
} query_row;

static real *own_row(const query_row *q, const head_array *of) {
    return (real *)of->data + head_array_offset(of, q->batch, q->head, q->row);
}

static real *key_row(const query_row *q, const head_array *of, int64_t key) {
    return (real *)of->data + head_array_offset(of, q->batch, q->kv_head, key);
}

static double dot(const real *x, const real *y, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += (double)x[i] * y[i];
    return total;
}

static void clear(real *x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        x[i] = 0;
}

static void add_scaled(real *sum, double factor, const real *x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sum[i] += (real)(factor * x[i]);
}

/* The score before the mask is added. */
static double capped_score(const query_row *q, int64_t key) {
    const attention_arguments *a = q->a;
    double scaled = a->scale * dot(own_row(q, &a->queries), key_row(q, &a->keys, key), a->head_dim);
    return softcap_of(scaled, a->softcap);
}

static double score(const query_row *q, int64_t key) {
    return capped_score(q, key) + (q->a->mask.data ? own_row(q, &q->a->mask)[key] : 0);
}

static double probability(const query_row *q, int64_t key) {
    const real *stats = own_row(q, &q->a->stats);
    return exp(score(q, key) - stats[0]) * stats[1];
}

static double dropout_of(const query_row *q, int64_t key) {
    return dropout_factor(&q->a->dropout,
                          attention_position(q->a, q->batch, q->head, q->row) + key);
}

static void attend(const query_row *q) {
    const attention_arguments *a = q->a;
    double largest = LOWEST_REAL;
    for (int64_t key = q->keys.begin; key < q->keys.end; key++)
        largest = (real)fmax(largest, score(q, key));
    double total = 0;
    for (int64_t key = q->keys.begin; key < q->keys.end; key++)
        total += exp(score(q, key) - largest);
    real *stats = own_row(q, &a->stats);
    stats[0] = (real)largest;
    stats[1] = total == 0 ? 0 : (real)(1 / total);
    real *out = own_row(q, &a->out);
    clear(out, a->value_dim);
    for (int64_t key = q->keys.begin; key < q->keys.end; key++)
        add_scaled(out, probability(q, key) * dropout_of(q, key), key_row(q, &a->values, key),
                   a->value_dim);
}

static void attend_backward(const query_row *q) {
    const attention_arguments *a = q->a;
    const real *grad = own_row(q, &a->grad);
    double expected = dot(grad, own_row(q, &a->out), a->value_dim);
    real *query_grad = own_row(q, &a->query_grad);
    if (q->job != ATTENTION_KEY_GRADS)
        clear(query_grad, a->head_dim);
    for (int64_t key = q->keys.begin; key < q->keys.end; key++) {
        double weight = probability(q, key);
        double weight_grad =
            dropout_of(q, key) * dot(grad, key_row(q, &a->values, key), a->value_dim);
        double score_grad = a->scale * weight * (weight_grad - expected) *
                            softcap_slope(capped_score(q, key), a->softcap);
        if (q->job != ATTENTION_KEY_GRADS)
            add_scaled(query_grad, score_grad, key_row(q, &a->keys, key), a->head_dim);
        if (q->job == ATTENTION_QUERY_GRADS)
            continue;
        add_scaled(key_row(q, &a->value_grad, key), weight * dropout_of(q, key), grad,
                   a->value_dim);
        add_scaled(key_row(q, &a->key_grad, key), score_grad, own_row(q, &a->queries), a->head_dim);
    }
}

static query_row first_query(const attention_part *part) {
    return (query_row){
        .a = part->of, .job = part->job, .batch = part->batch, .kv_head = part->kv_head};
}

static void for_each_query(const attention_part *part, void (*visit)(const query_row *)) {
    query_row q = first_query(part);
    for (q.head = part->heads.begin; q.head < part->heads.end; q.head++) {
        for (q.row = part->queries.begin; q.row < part->queries.end; q.row++) {
            q.keys = band_columns_of_any(attention_band(q.a),
                                         (interval){.begin = q.row, .end = q.row + 1}, part->keys);
            visit(&q);
        }
    }
}

void KERNEL(attention)(const void *arguments, piece whole) {
    (void)whole;
    for_each_query(arguments, attend);
}

void KERNEL(attention_backward)(const void *arguments, piece whole) {
    (void)whole;
    const attention_part *part = arguments;
    query_row q = first_query(part);
    interval written = part->job == ATTENTION_QUERY_GRADS ? interval_up_to(0) : part->keys;
    for (int64_t key = written.begin; key < written.end; key++) {
        clear(key_row(&q, &q.a->key_grad, key), q.a->head_dim);
        clear(key_row(&q, &q.a->value_grad, key), q.a->value_dim);
    }
    for_each_query(part, attend_backward);
}
