/* The vector direct convolution, straight from a padded copy of the image.
 *
 * The result is given rows as long as the copy's. A tap then sees the copy at a fixed distance from
 * each position, so vectors run over whole planes, and what they compute between rows is
 * dropped. */
#include "kernels/nn/conv.h"
#include "kernels/vector/lane_sum.h"

enum {
    /* The micro-tile of the result, which is held in registers. AVX2 has the fewest of those. */
    TILE_ROWS = LANES == 8 ? 6 : 8,
    TILE_COLUMNS = 2 * LANES,
    /* The weight's gradient has this many vectors of sums in registers. */
    GRAD_OUTPUTS = 4,
    GRAD_TAPS = 3,
    GRAD_PARTS = LANES == 8 ? 1 : 2, /* of the lanes of each sum */
    GRAD_POSITIONS = SUM_RUN / 2 /* that stay in the L1 cache while each part of the lanes passes */
};

/* A row-major matrix. */
typedef struct panel {
    float *data;
    int64_t stride; /* between rows */
} panel;

VEC_INLINE float *panel_row(panel of, int64_t row) {
    return of.data + row * of.stride;
}

VEC_INLINE void panel_clear(panel of, int64_t rows) {
    memset(of.data, 0, (size_t)(rows * of.stride) * sizeof(float));
}

VEC_INLINE void panel_copy(panel to, panel from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store(panel_row(to, row) + i, vec_load(panel_row(from, row) + i, columns - i),
                      columns - i);
}

/* A thread's scratch: padded copies of some images, and their results or gradients. */
typedef struct padded_planes {
    panel inputs; /* a row for each channel */
    panel outputs;
    int64_t width;
    int64_t span; /* from the first output position to the last */
} padded_planes;

static padded_planes lay_out(const conv_arguments *a, float *scratch, int64_t images) {
    int64_t stride = conv_channel_stride(a, images);
    int64_t width = conv_padded_length(a->axes[1]);
    return (padded_planes){.inputs = {.data = scratch, .stride = stride},
                           .outputs = {.data = scratch + a->in_channels * stride, .stride = stride},
                           .width = width,
                           .span = (images - 1) * conv_padded_area(a) +
                                   (a->axes[0].out_size - 1) * width + a->axes[1].out_size};
}

/* Copies an image into the scratch, as number `slot` of those there. */
static void copy_image(const conv_arguments *a, const padded_planes *p, int64_t image,
                       int64_t slot) {
    int64_t rows = a->axes[0].in_size;
    int64_t columns = a->axes[1].in_size;
    int64_t first = slot * conv_padded_area(a) + a->axes[0].padding * p->width + a->axes[1].padding;
    for (int64_t input = 0; input < a->in_channels; input++)
        panel_copy(
            (panel){.data = panel_row(p->inputs, input) + first, .stride = p->width},
            (panel){.data = (float *)a->x + (image * a->in_channels + input) * rows * columns,
                    .stride = columns},
            rows, columns);
}

/* A plane of a tensor that is shaped as the result. */
static panel result_plane(const conv_arguments *a, const void *of, int64_t image, int64_t output) {
    int64_t columns = a->axes[1].out_size;
    return (panel){.data = (float *)of +
                           (image * a->out_channels + output) * a->axes[0].out_size * columns,
                   .stride = columns};
}

/* Computes a micro-tile of channels by positions. Channels past the last are computed as copies of
 * it. */
static void convolve_tile(const conv_arguments *a, const padded_planes *p, int64_t first,
                          int64_t position) {
    const conv_axis down = a->axes[0];
    const conv_axis across = a->axes[1];
    const float *filters[TILE_ROWS];
    vec left[TILE_ROWS];
    vec right[TILE_ROWS];
#pragma GCC unroll TILE_ROWS
    for (int i = 0; i < TILE_ROWS; i++) {
        filters[i] = (const float *)a->weight +
                     min_i64(first + i, a->out_channels - 1) * a->out_channel_stride;
        left[i] = vec_of(0);
        right[i] = vec_of(0);
    }
    for (int64_t row = 0, tap = 0; row < down.size; row++) {
        for (int64_t column = 0; column < across.size; column++, tap += a->tap_stride) {
            const float *x = p->inputs.data + position + row * down.dilation * p->width +
                             column * across.dilation;
            for (int64_t input = 0, at = tap; input < a->in_channels;
                 input++, at += a->in_channel_stride) {
                vec x_left = vec_load(x + input * p->inputs.stride, LANES);
                vec x_right = vec_load(x + input * p->inputs.stride + LANES, LANES);
#pragma GCC unroll TILE_ROWS
                for (int i = 0; i < TILE_ROWS; i++) {
                    left[i] = vec_fma(vec_of(filters[i][at]), x_left, left[i]);
                    right[i] = vec_fma(vec_of(filters[i][at]), x_right, right[i]);
                }
            }
        }
    }
#pragma GCC unroll TILE_ROWS
    for (int i = 0; i < TILE_ROWS; i++) {
        float *out = panel_row(p->outputs, min_i64(first + i, a->out_channels - 1)) + position;
        vec_store(out, left[i], LANES);
        vec_store(out + LANES, right[i], LANES);
    }
}

void KERNEL(conv)(const void *arguments, piece part) {
    const conv_arguments *a = arguments;
    padded_planes p = lay_out(a, part.scratch, 1);
    panel_clear(p.inputs, a->in_channels);
    for (int64_t image = part.begin; image < part.end; image++) {
        copy_image(a, &p, image, 0);
        for (int64_t output = 0; output < a->out_channels; output += TILE_ROWS)
            for (int64_t position = 0; position < p.span; position += TILE_COLUMNS)
                convolve_tile(a, &p, output, position);
        for (int64_t output = 0; output < a->out_channels; output++)
            panel_copy(result_plane(a, a->out, image, output),
                       (panel){.data = panel_row(p.outputs, output), .stride = p.width},
                       a->axes[0].out_size, a->axes[1].out_size);
    }
}

/* Where an element of a filter begins to read the padded copy. `element` is an index into the
 * flattened [in channels, taps]. */
static const float *seen_by(const conv_arguments *a, const padded_planes *p, int64_t element) {
    int64_t tap = element % conv_taps(a);
    return panel_row(p->inputs, element / conv_taps(a)) +
           tap / a->axes[1].size * a->axes[0].dilation * p->width +
           tap % a->axes[1].size * a->axes[1].dilation;
}

/* A micro-tile of the weight's gradient: dot products of some gradients with some padded copies. */
typedef struct correlation {
    const float *grads[GRAD_OUTPUTS];
    const float *xs[GRAD_TAPS];
    vec parts[SUM_PARTS][GRAD_OUTPUTS * GRAD_TAPS]; /* of the lanes of the run at hand */
} correlation;

/* Adds the positions from `first` up to `end` that fall in GRAD_PARTS parts of the lanes. */
VEC_INLINE void correlate_parts(correlation *tile, int first_part, int64_t first, int64_t end) {
    enum { SUMS = GRAD_OUTPUTS * GRAD_TAPS, ALL_SUMS = GRAD_PARTS * SUMS };
    vec sums[ALL_SUMS];
#pragma GCC unroll ALL_SUMS
    for (int k = 0; k < ALL_SUMS; k++)
        sums[k] = first % SUM_RUN == 0 ? (vec){0} : tile->parts[first_part + k / SUMS][k % SUMS];
    for (int64_t position = first + first_part * LANES; position < end; position += SUM_LANES) {
#pragma GCC unroll ALL_SUMS
        for (int k = 0; k < ALL_SUMS; k++) {
            int64_t at = position + k / SUMS * LANES;
            sums[k] = vec_fma(vec_load(tile->grads[k % SUMS / GRAD_TAPS] + at, LANES),
                              vec_load(tile->xs[k % GRAD_TAPS] + at, LANES), sums[k]);
        }
    }
#pragma GCC unroll ALL_SUMS
    for (int k = 0; k < ALL_SUMS; k++)
        tile->parts[first_part + k / SUMS][k % SUMS] = sums[k];
}

/* It copies whole vectors, since loading one that was stored in halves stalls. */
VEC_INLINE float total_of_run(const correlation *tile, int output, int tap) {
    lane_sum run;
#pragma GCC unroll 8
    for (int part = 0; part < SUM_PARTS; part++)
        run.parts[part] = tile->parts[part][output * GRAD_TAPS + tap];
    return lane_sum_total(run);
}

/* Computes a micro-tile of the weight's gradient. Between the rows, and up to a multiple of
 * SUM_LANES, the gradients are zeros. So an infinite pixel can give NaN to taps that do not see it.
 */
static void correlate_tile(const conv_arguments *a, const padded_planes *p, float *partial,
                           int64_t first_output, int64_t first_element) {
    int64_t elements = a->in_channels * conv_taps(a);
    int64_t span = round_up(p->span, SUM_LANES);
    correlation tile;
    pairwise_sum totals[GRAD_OUTPUTS][GRAD_TAPS];
    for (int i = 0; i < GRAD_OUTPUTS; i++) {
        tile.grads[i] = panel_row(p->outputs, min_i64(first_output + i, a->out_channels - 1));
        for (int j = 0; j < GRAD_TAPS; j++)
            pairwise_start(&totals[i][j]);
    }
    for (int j = 0; j < GRAD_TAPS; j++)
        tile.xs[j] = seen_by(a, p, min_i64(first_element + j, elements - 1));
    for (int64_t first = 0; first < span; first += GRAD_POSITIONS) {
        int64_t end = min_i64(first + GRAD_POSITIONS, span);
        for (int part = 0; part < SUM_PARTS; part += GRAD_PARTS)
            correlate_parts(&tile, part, first, end);
        for (int i = 0; i < GRAD_OUTPUTS && (end % SUM_RUN == 0 || end == span); i++)
            for (int j = 0; j < GRAD_TAPS; j++)
                pairwise_add(&totals[i][j], total_of_run(&tile, i, j));
    }
    for (int i = 0; i < GRAD_OUTPUTS && first_output + i < a->out_channels; i++)
        for (int j = 0; j < GRAD_TAPS && first_element + j < elements; j++)
            partial[(first_output + i) * elements + first_element + j] =
                pairwise_total(&totals[i][j]);
}

void KERNEL(conv_weight_grad)(const void *arguments, piece part) {
    const conv_arguments *a = arguments;
    padded_planes p = lay_out(a, part.scratch, part.end - part.begin);
    panel_clear(p.inputs, a->in_channels + a->out_channels);
    for (int64_t image = part.begin; image < part.end; image++) {
        int64_t slot = image - part.begin;
        copy_image(a, &p, image, slot);
        for (int64_t output = 0; output < a->out_channels; output++)
            panel_copy((panel){.data = panel_row(p.outputs, output) + slot * conv_padded_area(a),
                               .stride = p.width},
                       result_plane(a, a->grad, image, output), a->axes[0].out_size,
                       a->axes[1].out_size);
    }
    int64_t elements = a->in_channels * conv_taps(a);
    float *partial =
        (float *)a->out + part.begin / conv_images_per_piece(a) * a->out_channels * elements;
    for (int64_t output = 0; output < a->out_channels; output += GRAD_OUTPUTS)
        for (int64_t element = 0; element < elements; element += GRAD_TAPS)
            correlate_tile(a, &p, partial, output, element);
}
