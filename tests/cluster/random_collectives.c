/* random_collectives SEED CALLS: every rank draws the same series of calls, groups, dtypes and
 * sizes, makes them, and compares its results bit for bit with a reference that it computes alone.
 * It prints its routes. */
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/half.h"
#include "common/macros.h"

enum { MOST_RANKS = 8, GROUPS = 4, MOST_PENDING = 5, GUARD = 0xA5 };
enum {
    BARRIER,
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    BROADCAST,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    SEND,
    KINDS
};
static const size_t SIZES[] = {0, 4, 8, 2, 2, 8, 8, 4, 1, 1};

typedef struct drawn_group {
    int64_t count;
    int64_t ranks[MOST_RANKS];
    int64_t self; /* -1 if this rank is not in it */
    hp_group *group;
} drawn_group;

typedef struct trial {
    int number;
    int kind;
    const drawn_group *drawn_group;
    hp_dtype dtype;
    hp_comm_op op;
    int64_t root;
    int64_t peer;
    int64_t count;
    bool is_uneven;
    bool is_in_place;
    bool is_in_background;
    bool is_deferred;
    bool lists_parts;
    int64_t counts[MOST_RANKS][MOST_RANKS]; /* all but an all-to-all use the first row */
    char *blocks[2];
    char *output;
    int64_t output_count;
    hp_work *work;
} trial;

/* An element in the type that it is accumulated in. */
typedef struct value {
    float real;
    float imaginary;
    double precise;
    uint64_t integer;
} value;

static hp_ctx *c;
static unsigned short seed[3];
static drawn_group groups[GROUPS];

static int64_t draw(int64_t limit) {
    return nrand48(seed) % limit;
}

static void draw_groups(void) {
    int64_t size = hp_job_size(c);
    for (drawn_group *t = groups; t < groups + GROUPS; t++) {
        for (int64_t rank = 0; rank < size; rank++) {
            int64_t place = t == groups ? rank : draw(rank + 1);
            t->ranks[rank] = t->ranks[place];
            t->ranks[place] = rank;
        }
        t->count = t <= groups + 1 ? size : 1 + draw(size);
        t->self = t->count - 1;
        while (t->self >= 0 && t->ranks[t->self] != hp_job_rank(c))
            t->self--;
        if (t > groups && t->self >= 0)
            t->group = hp_job_group(c, t->ranks, t->count, (char[]){(char)('a' + (t - groups)), 0});
    }
}

/* Around the sizes at which the algorithms change, and sometimes of many rounds. */
static int64_t draw_count(int64_t divisor) {
    static const int64_t LIMITS[] = {2, 20, 20, 300, 5000, 40000, 40000, 700000};
    return draw(max_i64(LIMITS[draw(COUNT_OF(LIMITS))] / divisor, 2));
}

static bool has_op(hp_dtype dtype, hp_comm_op op) {
    if (op >= HP_COMM_BIT_AND)
        return dtype >= HP_INT64;
    return !(dtype == HP_BOOL && op == HP_COMM_MEAN) &&
           !(dtype == HP_COMPLEX64 && op >= HP_COMM_MIN);
}

static trial draw_trial(int number) {
    trial t = {.number = number, .kind = (int)draw(KINDS + 2)};
    t.kind = t.kind >= KINDS ? ALL_REDUCE : t.kind;
    t.drawn_group = &groups[draw(GROUPS)];
    t.dtype = (hp_dtype)(1 + draw(HP_BOOL));
    do
        t.op = (hp_comm_op)draw(HP_COMM_BIT_XOR + 1);
    while (!has_op(t.dtype, t.op));
    t.root = draw(t.drawn_group->count);
    t.peer = draw(t.drawn_group->count);
    bool has_parts = t.kind == REDUCE_SCATTER || t.kind == ALL_GATHER ||
                     (t.kind >= GATHER && t.kind <= ALL_TO_ALL);
    t.count = draw_count(has_parts ? t.drawn_group->count : 1);
    t.is_uneven = draw(2) && has_parts;
    t.is_in_place = draw(2) && t.kind != ALL_TO_ALL && t.kind != SEND;
    t.is_in_background = draw(2);
    t.is_deferred = draw(3) == 0 && t.is_in_background;
    t.lists_parts = draw(3) == 0 && has_parts && !t.is_in_place;
    for (int64_t from = 0; from < t.drawn_group->count; from++)
        for (int64_t to = 0; to < t.drawn_group->count; to++)
            t.counts[from][to] =
                t.is_uneven ? draw_count(t.drawn_group->count) * (draw(4) > 0) : t.count;
    return t;
}

static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15U;
    return (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9U;
}

static float float_from(uint64_t bits) {
    return (float)(int16_t)(bits >> 40) * 0x1.1p-15F * (float)(1 << (bits >> 60 & 3));
}

static void store(hp_dtype dtype, value v, char *out) {
    uint16_t half = dtype == HP_BFLOAT16 ? bfloat16_from_float(v.real) : float16_from_float(v.real);
    const void *sources[] = {NULL, &v.real, &v.precise, &half, &half, &v.real};
    memcpy(out, dtype <= HP_COMPLEX64 ? sources[dtype] : &v.integer, SIZES[dtype]);
}

/* Element `index` of a member's input. */
static value input_of(const trial *t, int64_t member, int64_t index) {
    uint64_t bits = scramble((uint64_t)index << 24 | (uint64_t)t->number << 4 | (uint64_t)member);
    value v = {.real = float_from(bits),
               .imaginary = float_from(bits << 9),
               .precise = (double)(int64_t)bits * 0x1p-62,
               .integer = bits};
    if (t->dtype == HP_BFLOAT16)
        v.real = bfloat16_to_float(bfloat16_from_float(v.real));
    if (t->dtype == HP_FLOAT16)
        v.real = float16_to_float(float16_from_float(v.real));
    if (t->dtype > HP_INT64)
        v.integer = t->dtype == HP_INT32 ? (uint64_t)(int32_t)(bits >> 32)
                                         : bits >> (t->dtype == HP_BOOL ? 63 : 56);
    return v;
}

static value combine(const trial *t, value a, value b) {
    const uint64_t bitwise[] = {a.integer & b.integer, a.integer | b.integer,
                                a.integer ^ b.integer};
    if (t->op >= HP_COMM_BIT_AND)
        return (value){.integer = bitwise[t->op - HP_COMM_BIT_AND]};
    bool is_least = t->op == HP_COMM_MIN;
    if (t->op >= HP_COMM_MIN)
        return (value){.real = (b.real < a.real) == is_least && b.real != a.real ? b.real : a.real,
                       .imaginary = 0,
                       .precise = (b.precise < a.precise) == is_least ? b.precise : a.precise,
                       .integer = ((int64_t)b.integer < (int64_t)a.integer) == is_least
                                      ? b.integer
                                      : a.integer};
    if (t->op != HP_COMM_PRODUCT)
        return (value){.real = a.real + b.real,
                       .imaginary = a.imaginary + b.imaginary,
                       .precise = a.precise + b.precise,
                       .integer =
                           t->dtype == HP_BOOL ? a.integer | b.integer : a.integer + b.integer};
    if (t->dtype == HP_COMPLEX64)
        return (value){.real = a.real * b.real - a.imaginary * b.imaginary,
                       .imaginary = a.real * b.imaginary + a.imaginary * b.real};
    return (value){.real = a.real * b.real,
                   .imaginary = 0,
                   .precise = a.precise * b.precise,
                   .integer = a.integer * b.integer};
}

static value join_members(const trial *t, int64_t first, int64_t count, int64_t index) {
    if (count == 1)
        return input_of(t, first, index);
    int64_t left = 1;
    while (2 * left < count)
        left *= 2;
    return combine(t, join_members(t, first, left, index),
                   join_members(t, first + left, count - left, index));
}

static value reduced(const trial *t, int64_t index) {
    int64_t count = t->drawn_group->count;
    value v = join_members(t, 0, count, index);
    if (t->op != HP_COMM_MEAN)
        return v;
    return (value){.real = v.real / (float)count,
                   .imaginary = v.imaginary / (float)count,
                   .precise = v.precise / (double)count,
                   .integer = (uint64_t)((int64_t)v.integer / count)};
}

static int64_t start_of(const int64_t *counts, int64_t member) {
    int64_t start = 0;
    for (int64_t earlier = 0; earlier < member; earlier++)
        start += counts[earlier];
    return start;
}

static value expected_at(const trial *t, int64_t index) {
    int64_t self = t->drawn_group->self;
    int64_t own_start = start_of(t->counts[0], self);
    if (t->kind <= REDUCE_SCATTER)
        return reduced(t, index + (t->kind == REDUCE_SCATTER ? own_start : 0));
    if (t->kind == BROADCAST || t->kind == SEND || t->kind == SCATTER)
        return input_of(t, t->root, index + (t->kind == SCATTER ? own_start : 0));
    for (int64_t from = 0;; from++) {
        int64_t count = t->kind == ALL_TO_ALL ? t->counts[from][self] : t->counts[0][from];
        if (index < count)
            return input_of(t, from,
                            index + (t->kind == ALL_TO_ALL ? start_of(t->counts[from], self) : 0));
        index -= count;
    }
}

static void finish(trial *t) {
    size_t size = SIZES[t->dtype];
    const hp_work_watch_options briefly = {sizeof briefly, .timeout = 1e-4};
    while (t->work && t->number % 2 && !hp_work_watch(t->work, &briefly))
        continue;
    hp_work_wait(c, t->work);
    char message[100];
    for (int64_t i = 0; i < t->output_count && hp_check(c) == HP_OK; i++) {
        char expected[8];
        store(t->dtype, expected_at(t, i), expected);
        if (memcmp(expected, t->output + (size_t)i * size, size) == 0)
            continue;
        snprintf(message, sizeof message,
                 "call %d (kind %d, dtype %d, op %d) is wrong at %ld of %ld", t->number, t->kind,
                 t->dtype, t->op, i, t->output_count);
        hp_fail(c, HP_ERROR_USER, message);
    }
    if (t->output && !t->is_in_place &&
        (unsigned char)t->output[(size_t)t->output_count * size] != GUARD)
        hp_fail(c, HP_ERROR_USER, "a call wrote past its output");
    free(t->blocks[0]);
    free(t->blocks[1]);
    *t = (trial){0};
}

/* Gives the input. Neither buffer is aligned. */
static char *make_buffers(trial *t, const int64_t *receive_counts) {
    int64_t self = t->drawn_group->self;
    int64_t own = t->counts[0][self];
    int64_t all = start_of(t->counts[0], t->drawn_group->count);
    const int64_t inputs[KINDS] = {
        0,       t->count, t->count,
        all,     own,      t->count,
        own,     all,      start_of(t->counts[self], t->drawn_group->count),
        t->count};
    const int64_t outputs[KINDS] = {
        0,       t->count, t->count,
        own,     all,      t->count,
        all,     own,      start_of(receive_counts, t->drawn_group->count),
        t->count};
    size_t size = SIZES[t->dtype];
    size_t bytes = (size_t)max_i64(inputs[t->kind], outputs[t->kind]) * size + 2;
    for (int i = 0; i < 2; i++)
        t->blocks[i] = memset(malloc(bytes), GUARD, bytes);
    size_t own_offset = (size_t)start_of(t->counts[0], self) * size;
    t->is_in_place = t->is_in_place || t->kind == BROADCAST;
    char *input = t->blocks[0] + 1 +
                  (t->is_in_place && (t->kind == ALL_GATHER || t->kind == GATHER) ? own_offset : 0);
    t->output =
        t->blocks[!t->is_in_place] + 1 +
        (t->is_in_place && (t->kind == REDUCE_SCATTER || t->kind == SCATTER) ? own_offset : 0);
    bool has_output = t->kind == SEND ? self == t->peer
                                      : (t->kind != REDUCE && t->kind != GATHER) || self == t->root;
    t->output_count = has_output ? outputs[t->kind] : 0;
    for (int64_t i = 0; i < inputs[t->kind]; i++)
        store(t->dtype, input_of(t, self, i), input + (size_t)i * size);
    return input;
}

static void make_call(const trial *t, const char *in, char *out, const hp_comm_options *o) {
    if (t->kind == BARRIER)
        hp_comm_barrier(c, o);
    else if (t->kind == ALL_REDUCE)
        hp_comm_all_reduce(c, in, out, t->count, t->dtype, t->op, o);
    else if (t->kind == REDUCE)
        hp_comm_reduce(c, in, out, t->count, t->dtype, t->op, t->root, o);
    else if (t->kind == REDUCE_SCATTER)
        hp_comm_reduce_scatter(c, in, out, t->count, t->dtype, t->op, o);
    else if (t->kind == ALL_GATHER)
        hp_comm_all_gather(c, in, out, t->count, t->dtype, o);
    else if (t->kind == BROADCAST)
        hp_comm_broadcast(c, out, t->count, t->dtype, t->root, o);
    else if (t->kind == GATHER)
        hp_comm_gather(c, in, out, t->count, t->dtype, t->root, o);
    else if (t->kind == SCATTER)
        hp_comm_scatter(c, in, out, t->count, t->dtype, t->root, o);
    else if (t->kind == ALL_TO_ALL)
        hp_comm_all_to_all(c, in, out, t->count, t->dtype, o);
    else if (t->drawn_group->self == t->root)
        hp_comm_send(c, in, t->count, t->dtype, t->peer, o);
    else
        hp_comm_receive(c, out, t->count, t->dtype, t->root, o);
}

static void list_parts(const trial *t, const char *whole, const int64_t *counts, void **parts) {
    for (int64_t member = 0; member < t->drawn_group->count; member++)
        parts[member] = (char *)whole + (size_t)start_of(counts, member) * SIZES[t->dtype];
}

static void start(trial *t) {
    int64_t self = t->drawn_group->self;
    int64_t receive_counts[MOST_RANKS];
    for (int64_t from = 0; from < t->drawn_group->count; from++)
        receive_counts[from] = t->counts[from][self];
    const char *in = make_buffers(t, receive_counts);
    hp_comm_options o = {sizeof o, .group = t->drawn_group->group,
                         .label = t->number % 2 ? "odd" : NULL,
                         .work = t->is_in_background ? &t->work : NULL};
    o.counts = t->is_uneven ? t->counts[t->kind == ALL_TO_ALL ? self : 0] : NULL;
    o.receive_counts = t->is_uneven && t->kind == ALL_TO_ALL ? receive_counts : NULL;
    o.is_deferred = t->is_deferred;

    char *out = t->output;
    void *input_parts[MOST_RANKS];
    void *output_parts[MOST_RANKS];
    bool is_all_to_all = t->kind == ALL_TO_ALL;
    bool gathers = t->kind == ALL_GATHER || t->kind == GATHER;
    if (t->lists_parts && !gathers) {
        list_parts(t, in, t->counts[is_all_to_all ? self : 0], input_parts);
        o.input_parts = (const void *const *)input_parts;
        in = NULL;
    }
    if (t->lists_parts && (gathers || is_all_to_all)) {
        list_parts(t, out, is_all_to_all ? receive_counts : t->counts[0], output_parts);
        o.output_parts = output_parts;
        out = NULL;
    }
    make_call(t, in, out, &o);
}

static bool takes_part(const trial *t) {
    int64_t self = t->drawn_group->self;
    return self >= 0 &&
           (t->kind != SEND || (t->root != t->peer && (self == t->root || self == t->peer)));
}

int main(int argc, char **argv) {
    static trial pending[MOST_PENDING];
    seed[1] = (unsigned short)strtol(argv[argc - 2], NULL, 10);
    int calls = (int)strtol(argv[argc - 1], NULL, 10);
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    draw_groups();
    for (int number = 0; number < calls + MOST_PENDING; number++) {
        trial *t = &pending[number % MOST_PENDING];
        finish(t);
        *t = draw_trial(number);
        if (number < calls && takes_part(t))
            start(t);
    }
    puts(hp_group_route(c, NULL));
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
