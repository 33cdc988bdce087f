/* The loops of im2col, col2im and max pooling. A thread takes whole planes. */
#include "kernels/nn/window.h"

#include <math.h>
#include <string.h>

#include "common/dtype.h"
#include "common/macros.h"
#include "runtime/pool.h"

static int64_t area_of(const int64_t sizes[WINDOW_AXES]) {
    return sizes[0] * sizes[1];
}

/* ---- im2col and col2im ---- */

/* The rectangle of the window's positions at which one tap sees the image, and not its padding. */
typedef struct tap_extent {
    int64_t position; /* the first of them, as an index in a plane of the output */
    int64_t pixel;    /* what the tap sees there, as an index in a plane of the image */
    int64_t rows;
    int64_t columns;
} tap_extent;

static tap_extent extent_of_tap(const sliding_window *w, int64_t tap) {
    int64_t taps[WINDOW_AXES] = {tap / w->size[1], tap % w->size[1]};
    int64_t first[WINDOW_AXES];
    int64_t count[WINDOW_AXES];
    int64_t seen[WINDOW_AXES];
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int64_t start = taps[axis] * w->dilation[axis] - w->padding[axis];
        int64_t end = divide_up(max_i64(w->in_size[axis] - start, 0), w->stride[axis]);
        first[axis] = divide_up(max_i64(-start, 0), w->stride[axis]);
        count[axis] = min_i64(end, w->out_size[axis]) - first[axis];
        seen[axis] = start + first[axis] * w->stride[axis];
    }
    return (tap_extent){.position = first[0] * w->out_size[1] + first[1],
                        .pixel = seen[0] * w->in_size[1] + seen[1],
                        .rows = count[1] > 0 ? count[0] : 0,
                        .columns = count[1]};
}

typedef struct im2col_launch {
    im2col_arguments operands;
    bool adds; /* col2im */
} im2col_launch;

/* Defines a function that copies a plane's pixels to one tap's row of `columns`, or adds back. */
#define DEFINE_MOVE_TAP(name, type)                                                             \
    static void name(const im2col_launch *launch, void *plane, void *tap_row, tap_extent tap) { \
        typedef type element;                                                                   \
        const sliding_window w = *launch->operands.window;                                      \
        for (int64_t row = 0; row < tap.rows; row++) {                                          \
            element *restrict pixels =                                                          \
                (element *)plane + tap.pixel + row * w.stride[0] * w.in_size[1];                \
            element *restrict cells = (element *)tap_row + tap.position + row * w.out_size[1];  \
            if (launch->adds && w.stride[1] == 1)                                               \
                for (int64_t i = 0; i < tap.columns; i++)                                       \
                    pixels[i] += cells[i];                                                      \
            else if (launch->adds)                                                              \
                for (int64_t i = 0; i < tap.columns; i++)                                       \
                    pixels[i * w.stride[1]] += cells[i];                                        \
            else if (w.stride[1] == 1)                                                          \
                memcpy(cells, pixels, (size_t)tap.columns * sizeof(element));                   \
            else                                                                                \
                for (int64_t i = 0; i < tap.columns; i++)                                       \
                    cells[i] = pixels[i * w.stride[1]];                                         \
        }                                                                                       \
    }

DEFINE_MOVE_TAP(move_tap_float32, float)
DEFINE_MOVE_TAP(move_tap_float64, double)

static void move_planes(const void *arguments, piece part) {
    const im2col_launch *launch = arguments;
    const im2col_arguments *a = &launch->operands;
    size_t plane_bytes = (size_t)area_of(a->window->in_size) * dtype_size(a->dtype);
    size_t tap_bytes = (size_t)area_of(a->window->out_size) * dtype_size(a->dtype);
    size_t taps = (size_t)area_of(a->window->size);
    size_t planes = (size_t)(part.end - part.begin);
    char *images = (char *)a->images + (size_t)part.begin * plane_bytes;
    char *columns = (char *)a->columns + (size_t)part.begin * taps * tap_bytes;
    if (launch->adds)
        memset(images, 0, planes * plane_bytes);
    else
        memset(columns, 0, planes * taps * tap_bytes);
    for (size_t tap = 0; tap < taps; tap++) {
        tap_extent extent = extent_of_tap(a->window, (int64_t)tap);
        for (size_t plane = 0; plane < planes; plane++)
            (a->dtype == HP_FLOAT32 ? move_tap_float32 : move_tap_float64)(
                launch, images + plane * plane_bytes, columns + (plane * taps + tap) * tap_bytes,
                extent);
    }
}

/* Each tap passes over a piece's planes, so the pieces must stay as small as the cache. */
static void launch_by_planes(hp_ctx *c, const im2col_arguments *a, bool adds) {
    pool_run(c, &(pool_work){.task = move_planes,
                             .arguments = &(im2col_launch){.operands = *a, .adds = adds},
                             .count = a->planes,
                             .grain = pool_grain_for(area_of(a->window->size) *
                                                     area_of(a->window->out_size))});
}

void kernel_im2col(hp_ctx *c, const im2col_arguments *a) {
    launch_by_planes(c, a, false);
}

void kernel_col2im(hp_ctx *c, const im2col_arguments *a) {
    launch_by_planes(c, a, true);
}

/* ---- Max pooling ---- */

enum { GROUP = 4 }; /* windows of 2 by 2 that are searched at once */

/* How many taps along an axis lie in the image when the window is at `position`. The coordinate of
 * the first goes to *first. */
static int64_t clip(const sliding_window *w, int axis, int64_t position, int64_t *first) {
    int64_t step = w->dilation[axis];
    int64_t start = position * w->stride[axis] - w->padding[axis];
    int64_t skipped = start >= 0 ? 0 : divide_up(-start, step);
    *first = start + skipped * step;
    if (start + (w->size[axis] - 1) * step < w->in_size[axis])
        return w->size[axis] - skipped;
    return divide_up(max_i64(w->in_size[axis] - *first, 0), step);
}

/* The index in its plane of one window's first maximum, or of a NaN; -1 if it sees no pixel. */
static int64_t find_maximum(const max_pool_arguments *a, const void *plane, int64_t down,
                            int64_t across) {
    const sliding_window *w = a->window;
    int64_t top;
    int64_t left;
    int64_t rows = clip(w, 0, down, &top);
    int64_t columns = clip(w, 1, across, &left);
    int64_t winner = rows > 0 && columns > 0 ? top * w->in_size[1] + left : -1;
    double best = -INFINITY;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            int64_t index = (top + i * w->dilation[0]) * w->in_size[1] + left + j * w->dilation[1];
            double value = a->dtype == HP_FLOAT64 ? ((const double *)plane)[index]
                                                  : ((const float *)plane)[index];
            bool wins = value > best || isnan(value);
            winner = wins ? index : winner;
            best = wins ? value : best;
        }
    }
    return winner;
}

/* Whether this is the commonest pooling, which has a fast path: float32, in windows of 2 by 2 with
 * a stride of 2. */
static bool is_2x2(const max_pool_arguments *a) {
    const sliding_window *w = a->window;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (w->size[axis] != 2 || w->stride[axis] != 2 || w->dilation[axis] != 1 ||
            w->padding[axis] != 0)
            return false;
    return a->dtype != HP_FLOAT64 && w->out_size[1] >= GROUP && area_of(w->in_size) <= INT32_MAX;
}

static inline void keep_larger(float *best, int32_t *winner, float value, int32_t index) {
    bool wins = (value > *best) | (value != value);
    *best = wins ? value : *best;
    *winner = wins ? index : *winner;
}

/* find_maximum for GROUP neighbouring windows of 2 by 2, in a form that compiles to vectors. */
static void search_2x2_group(const float *plane, int32_t first, int32_t width, int64_t *indices) {
    const float *upper = plane + first;
    const float *lower = upper + width;
#pragma omp simd
    for (int64_t i = 0; i < GROUP; i++) {
        int32_t corner = first + 2 * (int32_t)i;
        int32_t winner = corner;
        float best = upper[2 * i];
        keep_larger(&best, &winner, upper[2 * i + 1], corner + 1);
        keep_larger(&best, &winner, lower[2 * i], corner + width);
        keep_larger(&best, &winner, lower[2 * i + 1], corner + width + 1);
        indices[i] = winner;
    }
}

/* The last group of a row overlaps the one before, so that no tail is left. */
static void search_2x2_row(const sliding_window *w, const float *plane, int64_t down,
                           int64_t *indices) {
    for (int64_t next = 0; next < w->out_size[1]; next += GROUP) {
        int64_t across = min_i64(next, w->out_size[1] - GROUP);
        search_2x2_group(plane, (int32_t)(2 * (down * w->in_size[1] + across)),
                         (int32_t)w->in_size[1], indices + across);
    }
}

static void search_planes(const void *arguments, piece part) {
    const max_pool_arguments *a = arguments;
    const sliding_window *w = a->window;
    size_t plane_bytes = (size_t)area_of(w->in_size) * dtype_size(a->dtype);
    bool is_fast = is_2x2(a);
    for (int64_t number = part.begin; number < part.end; number++) {
        const void *plane = (const char *)a->images + (size_t)number * plane_bytes;
        for (int64_t down = 0; down < w->out_size[0]; down++) {
            int64_t *indices = a->indices + (number * w->out_size[0] + down) * w->out_size[1];
            if (is_fast)
                search_2x2_row(w, plane, down, indices);
            for (int64_t across = 0; !is_fast && across < w->out_size[1]; across++)
                indices[across] = find_maximum(a, plane, down, across);
        }
    }
}

void kernel_max_pool_indices(hp_ctx *c, const max_pool_arguments *a) {
    pool_for(c, search_planes, a, a->planes, pool_grain_for(area_of(a->window->in_size)));
}
