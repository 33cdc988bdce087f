/* The softmax cross-entropy, with the bits of kernels/vector/cross_entropy.c. */
#include "kernels/gpu/cross_entropy_types.h"
#include "kernels/vector/probability.h"

/* ---- Partials ---- */

/* What some classes give a row. */
typedef struct class_totals {
    float largest;
    float total;
    float target_logit;
} class_totals;

/* A cross_entropy_partial holds floats as doubles, so that workers on any devices can exchange it.
 * A GPU need not have doubles, so their bits are put together by hand. */
enum {
    PARTIAL_WORDS = 3,
    EXTRA_MANTISSA_BITS = 29,
    DOUBLE_MANTISSA_BITS = 52,
    EXTRA_BIAS = 1023 - 127,
    SUBNORMAL_SHIFT = 64 /* times 2 to this, a subnormal float is a normal one */
};

DEVICE uint64_t double_bits_of(float x) {
    bool is_subnormal = fabsf(x) < FLT_MIN;
    uint32_t bits = float_to_bits(is_subnormal ? x * 0x1p64F : x);
    int own = bits >> 23 & 0xFF;
    int exponent = own + EXTRA_BIAS - (is_subnormal ? SUBNORMAL_SHIFT : 0);
    exponent = own == 0 ? 0 : own == 0xFF ? 0x7FF : exponent;
    return (uint64_t)(bits >> 31) << 63 | (uint64_t)exponent << DOUBLE_MANTISSA_BITS |
           (uint64_t)(bits & 0x7FFFFF) << EXTRA_MANTISSA_BITS;
}

/* The double must have a float's value. */
DEVICE float float_of_double_bits(uint64_t bits) {
    int own = (int)(bits >> DOUBLE_MANTISSA_BITS) & 0x7FF;
    bool is_subnormal = own <= EXTRA_BIAS;
    int exponent = own - EXTRA_BIAS + (is_subnormal ? SUBNORMAL_SHIFT : 0);
    exponent = own == 0 ? 0 : own == 0x7FF ? 0xFF : exponent;
    float x = float_from_bits((uint32_t)(bits >> 63) << 31 | (uint32_t)exponent << 23 |
                              ((uint32_t)(bits >> EXTRA_MANTISSA_BITS) & 0x7FFFFF));
    return is_subnormal ? x * 0x1p-64F : x;
}

DEVICE class_totals read_partial(GLOBAL const uint64_t *partials, int64_t number) {
    GLOBAL const uint64_t *words = partials + number * PARTIAL_WORDS;
    class_totals found = {float_of_double_bits(words[0]), float_of_double_bits(words[1]),
                          float_of_double_bits(words[2])};
    return found;
}

DEVICE void write_partial(GLOBAL uint64_t *partials, int64_t number, class_totals totals) {
    GLOBAL uint64_t *words = partials + number * PARTIAL_WORDS;
    words[0] = double_bits_of(totals.largest);
    words[1] = double_bits_of(totals.total);
    words[2] = double_bits_of(totals.target_logit);
}

DEVICE class_totals merge(class_totals all, class_totals added) {
    class_totals both;
    both.largest = added.largest > all.largest ? added.largest : all.largest;
    both.total = fmaf(added.total, vec_probability(added.largest - both.largest),
                      all.total * vec_probability(all.largest - both.largest));
    both.target_logit = all.target_logit + added.target_logit;
    return both;
}

/* Where a row's target is among its logits. It may be outside them. */
DEVICE int64_t column_of_target(const loss_launch *p, int64_t target) {
    return target == p->ignore_index ? -1 : target - p->first_class;
}

/* ---- Forward ---- */

/* Copies a lane's logits to `block`, under the cap, and returns the largest. */
DEVICE float stage_lane(LOCAL float *block, GLOBAL const float *logits, int lane, int count,
                        const loss_launch *p) {
    UNROLL
    for (int i = 0; i < LOSS_BLOCK; i += LOSS_LANES)
        block[i + lane] = i + lane < count ? logits[i + lane] : 0;
    float largest = -FLT_MAX;
    for (int i = lane; i < count; i += LOSS_LANES) {
        if (p->cap != 0)
            block[i] = vec_tanh(block[i] * p->cap_reciprocal) * p->cap;
        largest = vec_max(largest, block[i]);
    }
    return largest;
}

DEVICE float largest_of_lanes(LOCAL const float *lanes) {
    float largest = lanes[0];
    for (int lane = 1; lane < LOSS_LANES; lane++)
        largest = vec_max(largest, lanes[lane]);
    return largest + 0.0F;
}

/* As lane_sum_total, by one thread. It overwrites the lanes. */
DEVICE float total_of_lanes(LOCAL float *lanes) {
    for (int width = LOSS_LANES / 2; width > 0; width /= 2)
        for (int lane = 0; lane < width; lane++)
            lanes[lane] += lanes[lane + width];
    return lanes[0];
}

/* A warp takes a row, a block of classes at a time, and its first lane merges the blocks. */
KERNEL(LOSS_THREADS)
cross_entropy_partials(BUFFER(partials), READ_ONLY(logits), READ_ONLY(targets), loss_launch p) {
    BIND(uint64_t, partials);
    BIND(const float, logits);
    BIND(const int64_t, targets);
    SHARED float blocks[LOSS_ROWS][LOSS_BLOCK];
    SHARED float maxima[LOSS_ROWS][LOSS_LANES];
    SHARED float sums[LOSS_ROWS][LOSS_LANES];
    int warp = thread_index() / LOSS_LANES;
    int lane = thread_index() % LOSS_LANES;
    int64_t row = (int64_t)block_x() * LOSS_ROWS + warp;
    bool merges = lane == 0 && row < p.rows;
    int64_t target = merges ? column_of_target(&p, targets[row]) : -1;
    class_totals all = {-FLT_MAX, 0, 0};
    if (merges && p.continues)
        all = read_partial(partials, row);
    for (int64_t first = 0; first < p.classes; first += LOSS_BLOCK) {
        int count = row < p.rows ? (int)min_i64(p.classes - first, LOSS_BLOCK) : 0;
        maxima[warp][lane] =
            stage_lane(blocks[warp], logits + row * p.logits_stride + first, lane, count, &p);
        sync_threads();
        class_totals added = {largest_of_lanes(maxima[warp]), 0, 0};
        if (target >= first && target < first + count)
            added.target_logit = blocks[warp][target - first];
        float sum = 0;
        for (int i = lane; i < count; i += LOSS_LANES)
            sum += vec_probability(blocks[warp][i] - added.largest);
        sums[warp][lane] = sum;
        sync_threads();
        if (merges) {
            added.total = total_of_lanes(sums[warp]);
            all = merge(all, added);
        }
    }
    if (merges)
        write_partial(partials, row, all);
}

/* A thread takes a row. */
KERNEL(LOSS_THREADS)
cross_entropy_losses(BUFFER(losses), BUFFER(stats), READ_ONLY(partials), READ_ONLY(targets),
                     loss_launch p) {
    BIND(float, losses);
    BIND(float, stats);
    BIND(const uint64_t, partials);
    BIND(const int64_t, targets);
    int64_t row = (int64_t)block_x() * LOSS_THREADS + thread_index();
    if (row >= p.rows)
        return;
    class_totals all = read_partial(partials, row);
    for (int64_t shard = 1; shard < p.shards; shard++)
        all = merge(all, read_partial(partials, shard * p.rows + row));
    float loss = all.largest - all.target_logit + vec_log(all.total);
    stats[2 * row] = all.largest;
    stats[2 * row + 1] = all.total;
    losses[row] = targets[row] == p.ignore_index ? 0 : loss;
}

/* ---- Backward ---- */

/* `factor` is the loss's gradient over the total, and `taken` that gradient for the target. */
DEVICE float differentiate(const loss_launch *p, float logit, float largest, float factor,
                           float taken) {
    if (p->cap == 0)
        return vec_probability(logit - largest) * factor - taken;
    float tangent = vec_tanh(logit * p->cap_reciprocal);
    float grad = vec_probability(tangent * p->cap - largest) * factor - taken;
    return grad * fmaf(-tangent, tangent, 1);
}

/* The blocks (x, y) share row x. `out` may be `logits`, so a thread loads all that it takes before
 * it stores any. */
KERNEL(LOSS_THREADS)
cross_entropy_backward(BUFFER(out), BUFFER(logits), READ_ONLY(targets), READ_ONLY(stats),
                       READ_ONLY(grads), loss_launch p) {
    BIND(float, out);
    BIND(const float, logits);
    BIND(const int64_t, targets);
    BIND(const float, stats);
    BIND(const float, grads);
    int64_t row = block_x();
    bool is_ignored = targets[row] == p.ignore_index;
    int64_t target = column_of_target(&p, targets[row]);
    float grad = grads[row];
    float largest = stats[2 * row];
    float factor = grad / stats[2 * row + 1];
    int64_t share = LOSS_THREADS * LOSS_THREAD_CLASSES;
    for (int64_t first = block_y() * share; first < p.classes; first += grid_y() * share) {
        int64_t own = first + thread_index();
        float x[LOSS_THREAD_CLASSES];
        UNROLL
        for (int i = 0; i < LOSS_THREAD_CLASSES; i++) {
            int64_t column = own + i * LOSS_THREADS;
            x[i] = column < p.classes ? logits[row * p.logits_stride + column] : 0;
        }
        UNROLL
        for (int i = 0; i < LOSS_THREAD_CLASSES; i++) {
            int64_t column = own + i * LOSS_THREADS;
            float found = differentiate(&p, x[i], largest, factor, column == target ? grad : 0);
            if (column < p.classes)
                out[row * p.classes + column] = is_ignored ? 0 : found;
        }
    }
}
