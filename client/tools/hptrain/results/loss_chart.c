/* Draws the losses as SVG. Many steps become a pale line under their moving mean, and losses of
 * very different sizes get a logarithmic axis. */
#include "hptrain/results/loss_chart.h"

#include <inttypes.h>
#include <math.h>

#include "common/text/text.h"

/* In pixels. */
enum { WIDTH = 800, HEIGHT = 420, LEFT = 72, RIGHT = 750, TOP = 48, BOTTOM = 368, LEGEND_Y = 24 };
enum { TICKS = 6, MOST_DOTS = 50, MOST_UNSMOOTHED = 120, SMOOTHING_WINDOWS = 60 };

static const double LOGARITHMIC_RATIO = 10; /* of the highest loss to the lowest */
static const double WIDEST_RATIO = 1e8;
static const double MARGIN = 0.04; /* of the losses' range, above and below them */

/* Blue and orange, which the colour-blind tell apart too. */
#define TRAINING_COLOUR "#1f6fb5"
#define PALE_COLOUR "#b9d4ec"
#define VALIDATION_COLOUR "#d95f02"

typedef struct chart_axes {
    double first_step;
    double last_step;
    double low; /* a loss, or on a logarithmic axis its logarithm */
    double high;
    bool is_logarithmic;
} chart_axes;

typedef struct chart_curve {
    const hp_history_point *points;
    int64_t count;
    const char *colour;
    bool is_per_step; /* so that a mean is drawn in the middle of its steps */
    int64_t radius;   /* of the moving mean, in points; 0 for none */
} chart_curve;

/* ---- Axes ---- */

static void widen(double range[2], const hp_history_point *points, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(points[i].loss))
            continue;
        range[0] = fmin(range[0], points[i].loss);
        range[1] = fmax(range[1], points[i].loss);
    }
}

static chart_axes fit_axes(const hp_history *h) {
    double range[2] = {INFINITY, -INFINITY};
    widen(range, h->steps, h->step_count);
    widen(range, h->validations, h->validation_count);
    if (range[0] > range[1])
        range[0] = range[1] = 1;
    int64_t first = h->step_count > 0 ? h->steps[0].step - h->steps[0].count : h->steps_done;
    if (h->validation_count > 0)
        first = min_i64(first, h->validations[0].step);
    chart_axes axes = {.first_step = (double)first,
                       .last_step = (double)max_i64(h->steps_done, first + 1),
                       .is_logarithmic = range[1] > LOGARITHMIC_RATIO * fabs(range[0])};
    axes.low = axes.is_logarithmic ? log10(fmax(range[0], range[1] / WIDEST_RATIO)) : range[0];
    axes.high = axes.is_logarithmic ? log10(range[1]) : range[1];
    double margin = MARGIN * (axes.high > axes.low ? axes.high - axes.low : 1);
    axes.low -= margin;
    axes.high += margin;
    return axes;
}

static double x_of(const chart_axes *axes, double step) {
    return LEFT + (RIGHT - LEFT) * (step - axes->first_step) / (axes->last_step - axes->first_step);
}

static double y_of(const chart_axes *axes, double loss) {
    double height = fmax(axes->is_logarithmic ? log10(loss) : loss, axes->low);
    return BOTTOM - (BOTTOM - TOP) * (height - axes->low) / (axes->high - axes->low);
}

/* The least of 1, 2 and 5 times a power of ten that cuts a range into at most TICKS + 1 parts. */
static double tick_interval(double range) {
    double least = range / (TICKS + 1);
    double power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

/* As in "1,250,000". */
static phrase with_commas(int64_t number) {
    phrase groups = {""};
    for (; number >= 1000; number /= 1000)
        groups = phrase_format(",%03" PRId64 "%s", number % 1000, groups.text);
    return phrase_format("%" PRId64 "%s", number, groups.text);
}

static void draw_loss_tick(FILE *out, const chart_axes *axes, double loss, phrase label) {
    double y = y_of(axes, loss);
    fprintf(out, "<path d=\"M%d %.1fH%d\" stroke=\"#e4e4e4\"/>", LEFT, y, RIGHT);
    fprintf(out, "<text x=\"%d\" y=\"%.1f\" dy=\"4\" text-anchor=\"end\">%s</text>\n", LEFT - 8, y,
            label.text);
}

static void draw_linear_ticks(FILE *out, const chart_axes *axes) {
    double interval = tick_interval(axes->high - axes->low);
    int decimals = (int)fmax(0, -floor(log10(interval)));
    double first = ceil(axes->low / interval);
    for (int i = 0; i <= TICKS + 1 && (first + i) * interval <= axes->high; i++) {
        double loss = (first + i) * interval;
        draw_loss_tick(out, axes, loss,
                       loss < 1e6 ? phrase_format("%.*f", decimals, loss)
                                  : phrase_format("%.3g", loss));
    }
}

static void draw_logarithmic_ticks(FILE *out, const chart_axes *axes) {
    static const double FACTORS[] = {1, 2, 5};
    size_t factors = axes->high - axes->low > 4 ? 1 : COUNT_OF(FACTORS);
    for (int power = (int)floor(axes->low); power <= axes->high; power++) {
        for (size_t i = 0; i < factors; i++) {
            double loss = FACTORS[i] * pow(10, power);
            if (log10(loss) >= axes->low && log10(loss) <= axes->high)
                draw_loss_tick(out, axes, loss, phrase_format("%g", loss));
        }
    }
}

static void draw_axes(FILE *out, const chart_axes *axes) {
    (axes->is_logarithmic ? draw_logarithmic_ticks : draw_linear_ticks)(out, axes);
    int64_t interval = max_i64(llround(tick_interval(axes->last_step - axes->first_step)), 1);
    for (int64_t step = round_up((int64_t)axes->first_step, interval);
         step <= (int64_t)axes->last_step; step += interval) {
        double x = x_of(axes, (double)step);
        fprintf(out, "<path d=\"M%.1f %dv5\" stroke=\"#777\"/>", x, BOTTOM);
        fprintf(out, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n", x, BOTTOM + 20,
                with_commas(step).text);
    }
    fprintf(out, "<path d=\"M%d %dV%dH%d\" fill=\"none\" stroke=\"#777\"/>\n", LEFT, TOP, BOTTOM,
            RIGHT);
    fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">step</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 10);
    fprintf(out,
            "<text transform=\"translate(16 %d) rotate(-90)\" text-anchor=\"middle\">%s</text>\n",
            (TOP + BOTTOM) / 2, axes->is_logarithmic ? "loss (logarithmic)" : "loss");
}

/* ---- Curves ---- */

static double step_at(const chart_curve *curve, int64_t index) {
    const hp_history_point *point = &curve->points[index];
    return (double)point->step - (curve->is_per_step ? (double)(point->count - 1) / 2 : 0);
}

/* The window narrows towards the start, where a wide one would hide the loss's steepest fall. */
static double loss_at(const chart_curve *curve, int64_t index) {
    int64_t radius = min_i64(curve->radius, index / 4);
    double sum = 0;
    double count = 0;
    for (int64_t i = index - radius; i <= min_i64(index + radius, curve->count - 1); i++) {
        sum += curve->points[i].loss * (double)curve->points[i].count;
        count += (double)curve->points[i].count;
    }
    return sum / count;
}

static void draw_curve(FILE *out, const chart_axes *axes, const char *name, chart_curve curve) {
    if (curve.count == 0)
        return;
    fprintf(out, "<polyline id=\"%s\" fill=\"none\" stroke=\"%s\" stroke-width=\"1.6\" ", name,
            curve.colour);
    fputs("stroke-linejoin=\"round\" points=\"", out);
    for (int64_t i = 0; i < curve.count; i++)
        if (isfinite(loss_at(&curve, i)))
            fprintf(out, "%.1f,%.1f ", x_of(axes, step_at(&curve, i)),
                    y_of(axes, loss_at(&curve, i)));
    fputs("\"/>\n", out);
    for (int64_t i = 0; curve.count <= MOST_DOTS && i < curve.count; i++)
        if (isfinite(loss_at(&curve, i)))
            fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"/>\n",
                    x_of(axes, step_at(&curve, i)), y_of(axes, loss_at(&curve, i)), curve.colour);
}

static void draw_key(FILE *out, int x, const char *colour, phrase label) {
    fprintf(out, "<path d=\"M%d %dh20\" stroke=\"%s\" stroke-width=\"3\"/>", x, LEGEND_Y, colour);
    fprintf(out, "<text x=\"%d\" y=\"%d\" dy=\"4\">%s</text>\n", x + 26, LEGEND_Y, label.text);
}

static void draw_training(FILE *out, const chart_axes *axes, const hp_history *h) {
    chart_curve curve = {.points = h->steps, .count = h->step_count, .is_per_step = true};
    bool is_smoothed = curve.count > MOST_UNSMOOTHED;
    curve.colour = is_smoothed ? PALE_COLOUR : TRAINING_COLOUR;
    draw_curve(out, axes, "training", curve);
    curve.colour = TRAINING_COLOUR;
    curve.radius = curve.count / SMOOTHING_WINDOWS;
    if (is_smoothed)
        draw_curve(out, axes, "mean", curve);
    draw_key(out, LEFT, TRAINING_COLOUR,
             phrase_format("training loss%s", is_smoothed ? ", and its mean" : ""));
}

static void draw_ring(FILE *out, double x, double y) {
    fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"7\" fill=\"none\" stroke=\"#222\"/>\n", x, y);
}

static void draw_validation(FILE *out, const chart_axes *axes, const hp_history *h) {
    enum { KEY_X = LEFT + 230, BEST_X = KEY_X + 170 };
    chart_curve curve = {
        .points = h->validations, .count = h->validation_count, .colour = VALIDATION_COLOUR};
    draw_curve(out, axes, "validation", curve);
    draw_key(out, KEY_X, VALIDATION_COLOUR, phrase_format("validation loss"));
    if (h->best_step < 0)
        return;
    draw_ring(out, x_of(axes, (double)h->best_step), y_of(axes, h->best_loss));
    draw_ring(out, BEST_X, LEGEND_Y);
    fprintf(out, "<text x=\"%d\" y=\"%d\" dy=\"4\">lowest: %.5g after step %s</text>\n",
            BEST_X + 14, LEGEND_Y, h->best_loss, with_commas(h->best_step).text);
}

void loss_chart_write(FILE *out, const hp_history *history) {
    chart_axes axes = fit_axes(history);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" role=\"img\" font-family=\"sans-serif\" font-size=\"13\" "
            "fill=\"#222\">\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    fprintf(out, "<title>The loss up to step %s</title>\n", with_commas(history->steps_done).text);
    fputs("<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n", out);
    draw_axes(out, &axes);
    draw_training(out, &axes, history);
    if (history->validation_count > 0)
        draw_validation(out, &axes, history);
    fputs("</svg>\n", out);
}
