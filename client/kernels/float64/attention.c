/* The reference attention, one query and one key at a time. */
#include "kernels/nn/attention.h"
#include "kernels/float64/real.h"

/* The query that is being worked on. */
typedef struct query_row {
    const attention_arguments *a;
    int64_t batch;
    int64_t head;
    int64_t kv_head;
    int64_t row;
    int64_t visible; /* how many keys it sees */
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

static double score(const query_row *q, int64_t key) {
    const attention_arguments *a = q->a;
    double raw_score = dot(own_row(q, &a->queries), key_row(q, &a->keys, key), a->head_dim);
    return a->scale * raw_score + (a->mask.data ? own_row(q, &a->mask)[key] : 0);
}

static double probability(const query_row *q, int64_t key) {
    const real *stats = own_row(q, &q->a->stats);
    return exp(score(q, key) - stats[0] - stats[1]);
}

static double dropout_of(const query_row *q, int64_t key) {
    return dropout_factor(&q->a->dropout,
                          attention_position(q->a, q->batch, q->head, q->row) + key);
}

static void attend(const query_row *q) {
    const attention_arguments *a = q->a;
    double largest = -INFINITY;
    for (int64_t key = 0; key < q->visible; key++)
        largest = fmax(largest, score(q, key));
    largest = largest == -INFINITY ? 0 : (real)largest;
    double total = 0;
    for (int64_t key = 0; key < q->visible; key++)
        total += exp(score(q, key) - largest);
    real *stats = own_row(q, &a->stats);
    stats[0] = (real)largest;
    stats[1] = total == 0 ? 0 : (real)log(total);
    real *out = own_row(q, &a->out);
    clear(out, a->value_dim);
    for (int64_t key = 0; key < q->visible; key++)
        add_scaled(out, probability(q, key) * dropout_of(q, key), key_row(q, &a->values, key),
                   a->value_dim);
}

static void attend_backward(const query_row *q) {
    const attention_arguments *a = q->a;
    const real *grad = own_row(q, &a->grad);
    double expected = dot(grad, own_row(q, &a->out), a->value_dim);
    real *query_grad = own_row(q, &a->query_grad);
    clear(query_grad, a->head_dim);
    for (int64_t key = 0; key < q->visible; key++) {
        double weight = probability(q, key);
        double weight_grad =
            dropout_of(q, key) * dot(grad, key_row(q, &a->values, key), a->value_dim);
        double score_grad = a->scale * weight * (weight_grad - expected);
        add_scaled(key_row(q, &a->value_grad, key), weight * dropout_of(q, key), grad,
                   a->value_dim);
        add_scaled(query_grad, score_grad, key_row(q, &a->keys, key), a->head_dim);
        add_scaled(key_row(q, &a->key_grad, key), score_grad, own_row(q, &a->queries), a->head_dim);
    }
}

static query_row first_query(const attention_arguments *a, int64_t item) {
    return (query_row){
        .a = a, .batch = item / a->kv_head_count, .kv_head = item % a->kv_head_count};
}

/* Visits the queries of every head that shares the KV head. */
static void for_each_query(query_row q, void (*visit)(const query_row *)) {
    const attention_arguments *a = q.a;
    int64_t group = a->head_count / a->kv_head_count;
    for (q.head = q.kv_head * group; q.head < (q.kv_head + 1) * group; q.head++) {
        for (q.row = 0; q.row < a->query_count; q.row++) {
            q.visible = attention_visible_keys(a, q.row);
            visit(&q);
        }
    }
}

void KERNEL(attention)(const void *arguments, piece part) {
    for (int64_t item = part.begin; item < part.end; item++)
        for_each_query(first_query(arguments, item), attend);
}

void KERNEL(attention_backward)(const void *arguments, piece part) {
    const attention_arguments *a = arguments;
    for (int64_t item = part.begin; item < part.end; item++) {
        query_row q = first_query(a, item);
        for (int64_t key = 0; key < a->key_count; key++) {
            clear(key_row(&q, &a->key_grad, key), a->head_dim);
            clear(key_row(&q, &a->value_grad, key), a->value_dim);
        }
        for_each_query(q, attend_backward);
    }
}
