/* Attention, one query and one key at a time. */
#include "kernels/plain/real.h"

typedef struct query {
    const attention_arguments *a;
    int64_t batch;
    int64_t head;
    int64_t key_head;
    int64_t row;
    int64_t index;   /* among all queries */
    int64_t visible; /* keys */
} query;

static real *own_row(const query *q, const heads *of) {
    return (real *)of->data + heads_offset(of, q->batch, q->head, q->row);
}

static real *key_row(const query *q, const heads *of, int64_t key) {
    return (real *)of->data + heads_offset(of, q->batch, q->key_head, key);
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

static double score(const query *q, int64_t key) {
    const attention_arguments *a = q->a;
    double product = dot(own_row(q, &a->queries), key_row(q, &a->keys, key), a->width);
    return a->scale * product + (a->mask.data ? own_row(q, &a->mask)[key] : 0);
}

static double probability(const query *q, int64_t key) {
    const real *moments = (const real *)q->a->moments + 2 * q->index;
    return exp(score(q, key) - moments[0] - moments[1]);
}

static double kept(const query *q, int64_t key) {
    return dropout_factor(&q->a->dropout, attention_position(q->a, q->index) + key);
}

static void attend(const query *q) {
    const attention_arguments *a = q->a;
    double largest = -INFINITY;
    for (int64_t key = 0; key < q->visible; key++)
        largest = fmax(largest, score(q, key));
    largest = largest == -INFINITY ? 0 : (real)largest;
    double total = 0;
    for (int64_t key = 0; key < q->visible; key++)
        total += exp(score(q, key) - largest);
    real *moments = (real *)a->moments + 2 * q->index;
    moments[0] = (real)largest;
    moments[1] = total == 0 ? 0 : (real)log(total);
    real *out = own_row(q, &a->out);
    clear(out, a->value_width);
    for (int64_t key = 0; key < q->visible; key++)
        add_scaled(out, probability(q, key) * kept(q, key), key_row(q, &a->values, key),
                   a->value_width);
}

static void attend_backward(const query *q) {
    const attention_arguments *a = q->a;
    const real *grad = own_row(q, &a->grad);
    double expected = dot(grad, own_row(q, &a->out), a->value_width);
    real *query_grad = own_row(q, &a->query_grad);
    clear(query_grad, a->width);
    for (int64_t key = 0; key < q->visible; key++) {
        double weight = probability(q, key);
        double weight_grad = kept(q, key) * dot(grad, key_row(q, &a->values, key), a->value_width);
        double product_grad = a->scale * weight * (weight_grad - expected);
        add_scaled(key_row(q, &a->value_grad, key), weight * kept(q, key), grad, a->value_width);
        add_scaled(query_grad, product_grad, key_row(q, &a->keys, key), a->width);
        add_scaled(key_row(q, &a->key_grad, key), product_grad, own_row(q, &a->queries), a->width);
    }
}

static query first_query(const attention_arguments *a, int64_t item) {
    return (query){.a = a, .batch = item / a->key_head_count, .key_head = item % a->key_head_count};
}

/* Visits the queries of every head that shares the key head. */
static void for_each_query(query q, void (*visit)(const query *)) {
    const attention_arguments *a = q.a;
    int64_t group = a->head_count / a->key_head_count;
    for (q.head = q.key_head * group; q.head < (q.key_head + 1) * group; q.head++) {
        for (q.row = 0; q.row < a->query_count; q.row++) {
            q.index = (q.batch * a->head_count + q.head) * a->query_count + q.row;
            q.visible = a->causal ? min_i64(q.row + 1, a->key_count) : a->key_count;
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
        query q = first_query(a, item);
        for (int64_t key = 0; key < a->key_count; key++) {
            clear(key_row(&q, &a->key_grad, key), a->width);
            clear(key_row(&q, &a->value_grad, key), a->value_width);
        }
        for_each_query(q, attend_backward);
    }
}
