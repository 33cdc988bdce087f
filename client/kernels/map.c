/* Walks the strided arrays of an elementwise loop, row by row. */
#include "kernels/map.h"

#include "common/dtype.h"
#include "common/macros.h"
#include "device/gpu.h"
#include "kernels/family.h"
#include "runtime/grain.h"

enum {
    BUFFERED = 512, /* elements that are converted at a time */
    SHORT_ROW = 16  /* elements that take less time than it does to begin their row */
};

static void swap_numbers(int64_t *a, int64_t *b) {
    int64_t was = *a;
    *a = *b;
    *b = was;
}

static void swap_with_previous(map *m, int dimension) {
    swap_numbers(&m->sizes[dimension - 1], &m->sizes[dimension]);
    for (int i = 0; i <= m->input_count; i++)
        swap_numbers(&m->arrays[i].strides[dimension - 1], &m->arrays[i].strides[dimension]);
}

static void move_dimension(map *m, int to, int from) {
    m->sizes[to] = m->sizes[from];
    for (int i = 0; i <= m->input_count; i++)
        m->arrays[i].strides[to] = m->arrays[i].strides[from];
}

/* Orders the dimensions by the output's strides, so that a transposed output, and inputs that are
 * laid out like it, are walked as they lie in memory. */
static void sort_dimensions(map *m) {
    const int64_t *strides = m->arrays[0].strides;
    for (int next = 1; next < m->rank; next++)
        for (int at = next; at > 0 && strides[at - 1] < strides[at]; at--)
            swap_with_previous(m, at);
}

static bool continues(const map *m, int outer, int inner) {
    for (int i = 0; i <= m->input_count; i++)
        if (m->arrays[i].strides[outer] != m->arrays[i].strides[inner] * m->sizes[inner])
            return false;
    return true;
}

/* Joins the dimensions that every array steps through evenly, for rows as long as can be. */
static void coalesce(map *m) {
    int rank = 0;
    for (int dimension = 0; dimension < m->rank; dimension++) {
        if (m->sizes[dimension] == 1)
            continue;
        int64_t outer_size = rank > 0 && continues(m, rank - 1, dimension) ? m->sizes[--rank] : 1;
        move_dimension(m, rank, dimension);
        m->sizes[rank++] *= outer_size;
    }
    if (rank == 0) {
        m->sizes[rank++] = 1;
        for (int i = 0; i <= m->input_count; i++)
            m->arrays[i].strides[0] = 1;
    }
    m->rank = rank;
}

static family_loop cast_between(hp_dtype to, hp_dtype from) {
    if (to == HP_FLOAT32 && (from == HP_BFLOAT16 || from == HP_FLOAT16))
        return from == HP_BFLOAT16 ? LOOP_FROM_BFLOAT16 : LOOP_FROM_FLOAT16;
    if (from == HP_FLOAT32 && (to == HP_BFLOAT16 || to == HP_FLOAT16))
        return to == HP_BFLOAT16 ? LOOP_TO_BFLOAT16 : LOOP_TO_FLOAT16;
    return NO_FAMILY_LOOP;
}

/* convert_span, through the family's vector loop where it has one. */
static void convert(const map *m, strided_span to, strided_span from, int64_t count) {
    family_loop cast = cast_between(to.dtype, from.dtype);
    if (cast && to.stride == 1 && from.stride == 1)
        m->casts[cast](count, to.data, (const void *[]){from.data});
    else
        convert_span(to, from, count);
}

static bool is_usable_in_place(const map *m, strided_span s) {
    return s.stride == 1 && s.dtype == m->loop_dtype;
}

static void run_buffered(const map *m, const strided_span *spans, int64_t count) {
    double buffers[1 + MAP_MAX_INPUTS][BUFFERED];
    for (int64_t done = 0; done < count; done += BUFFERED) {
        int64_t some = min_i64(BUFFERED, count - done);
        strided_span out = strided_span_skip(spans[0], done);
        const void *inputs[MAP_MAX_INPUTS];
        for (int i = 1; i <= m->input_count; i++) {
            strided_span in = strided_span_skip(spans[i], done);
            bool buffer_is_current = in.stride == 0 && done > 0;
            inputs[i - 1] = is_usable_in_place(m, in) ? in.data : buffers[i];
            if (!is_usable_in_place(m, in) && !buffer_is_current)
                convert(m, strided_span_dense(buffers[i], m->loop_dtype), in, some);
        }
        m->loop(some, is_usable_in_place(m, out) ? out.data : buffers[0], inputs);
        if (!is_usable_in_place(m, out))
            convert(m, out, strided_span_dense(buffers[0], m->loop_dtype), some);
    }
}

static void run_row(const map *m, const strided_span *spans, int64_t count) {
    if (!m->loop) {
        convert(m, spans[0], spans[1], count);
        return;
    }
    bool all_in_place = is_usable_in_place(m, spans[0]);
    const void *inputs[MAP_MAX_INPUTS];
    for (int i = 1; i <= m->input_count; i++) {
        all_in_place = all_in_place && is_usable_in_place(m, spans[i]);
        inputs[i - 1] = spans[i].data;
    }
    if (all_in_place)
        m->loop(count, spans[0].data, inputs);
    else
        run_buffered(m, spans, count);
}

static strided_span span_at(const map *m, const map_array *array, const int64_t *index) {
    int64_t offset = 0;
    for (int dimension = 0; dimension < m->rank; dimension++)
        offset += index[dimension] * array->strides[dimension];
    return (strided_span){.data = (char *)array->data + offset * (int64_t)dtype_size(array->dtype),
                          .stride = array->strides[m->rank - 1],
                          .dtype = array->dtype};
}

static void run_piece(const void *arguments, piece part) {
    const map *m = arguments;
    int last = m->rank - 1;
    int64_t index[HP_MAX_RANK] = {0};
    for (int64_t dimension = last, rest = part.begin; rest > 0; rest /= m->sizes[dimension--])
        index[dimension] = rest % m->sizes[dimension];
    for (int64_t at = part.begin; at < part.end;) {
        int64_t count = min_i64(m->sizes[last] - index[last], part.end - at);
        strided_span spans[1 + MAP_MAX_INPUTS] = {{0}};
        for (int i = 0; i <= m->input_count; i++)
            spans[i] = span_at(m, &m->arrays[i], index);
        run_row(m, spans, count);
        at += count;
        index[last] = 0;
        for (int dimension = last - 1; dimension >= 0 && ++index[dimension] == m->sizes[dimension];
             dimension--)
            index[dimension] = 0;
    }
}

static bool is_in_family(const elementwise_loops *loops, hp_dtype dtype) {
    return loops->of_family && (dtype == HP_FLOAT32 || dtype == HP_FLOAT64);
}

bool elementwise_has_loop(const elementwise_loops *loops, hp_dtype dtype) {
    return is_in_family(loops, dtype) || loops->by_dtype[dtype];
}

static map_loop *find_loop(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype) {
    return is_in_family(loops, dtype) ? kernels_for(c, dtype)->loops[loops->of_family]
                                      : loops->by_dtype[dtype];
}

void map_run(hp_ctx *c, map *m) {
    sort_dimensions(m);
    coalesce(m);
    if (gpu_current(c)) {
        gpu_map(c, m);
        return;
    }
    m->casts = kernels_for(c, HP_FLOAT32)->loops;
    m->loop = m->loops ? find_loop(c, m->loops, m->loop_dtype) : NULL;
    int64_t count = 1;
    for (int dimension = 0; dimension < m->rank; dimension++)
        count *= m->sizes[dimension];
    /* Arrays that fit the cache, such as an adapter's factors, go by columns if those are longer.
     */
    int last = m->rank - 1;
    if (count <= POOL_GRAIN && last > 0 && m->sizes[last] <= SHORT_ROW &&
        m->sizes[last - 1] > SHORT_ROW)
        swap_with_previous(m, last);
    pool_for(c, run_piece, m, count, grain_spread(count, 1));
}
