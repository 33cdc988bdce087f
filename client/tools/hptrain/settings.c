/* Parses and checks hptrain's flags. */
#include "hptrain/settings.h"

#include <inttypes.h>
#include <string.h>

#include "common/program/flags.h"
#include "common/text.h"

enum {
    MOST_SEQUENCES = 1 << 24,
    MOST_STEPS = 1000000000,
    MOST_WORKERS = 4096,
    DEFAULT_STEPS = 1000,
    DEFAULT_MICRO_BATCH = 4,
    DEFAULT_MICRO_BATCHES = 8
};
static const double LARGEST_SEED = 0x1p53;

static void parse_betas(const char *text, double betas[2]) {
    phrase first = phrase_format("%s", text);
    char *second = strchr(first.text, ',');
    if (second)
        *second++ = '\0';
    bool parsed =
        second && text_to_number(first.text, &betas[0]) && text_to_number(second, &betas[1]);
    if (!parsed || betas[0] < 0 || betas[0] >= 1 || betas[1] < 0 || betas[1] >= 1)
        flags_reject("--betas takes two numbers from 0 to below 1, such as 0.9,0.95, not \"%s\"",
                     text);
}

static void complete_batches(settings *s) {
    if (s->micro_batch == 0) {
        s->micro_batch = DEFAULT_MICRO_BATCH;
        while (s->global_batch % s->micro_batch != 0)
            s->micro_batch--;
    }
    if (s->global_batch == 0)
        s->global_batch = DEFAULT_MICRO_BATCHES * s->micro_batch;
    if (s->global_batch % s->micro_batch != 0)
        flags_reject("--global-batch %" PRId64 " is not a multiple of --micro-batch %" PRId64,
                     s->global_batch, s->micro_batch);
}

static bool is_second_choice(const char *name, const char *value, const char *first,
                             const char *second) {
    if (strcmp(value, first) != 0 && strcmp(value, second) != 0)
        flags_reject("--%s is %s or %s, not \"%s\"", name, first, second, value);
    return strcmp(value, second) == 0;
}

static recompute_level parse_recompute(const char *text) {
    static const char *const NAMES[] = {"none", "selective", "full"};
    for (recompute_level level = 0; level < COUNT_OF(NAMES); level++)
        if (strcmp(text, NAMES[level]) == 0)
            return level;
    flags_reject("--recompute is none, selective or full, not \"%s\"", text);
}

static int64_t parse_mesh(const char *text) {
    static const char AXIS[] = "dp=";
    int64_t workers;
    if (strncmp(text, AXIS, strlen(AXIS)) != 0 || !text_to_integer(text + strlen(AXIS), &workers) ||
        workers < 1 || workers > MOST_WORKERS)
        flags_reject("--mesh takes dp=N for 1 to %d workers, not \"%s\"", MOST_WORKERS, text);
    return workers;
}

/* The flags whose values are words. */
typedef struct words {
    const char *schedule;
    const char *betas;
    const char *precision;
    const char *recompute;
    const char *mesh;
} words;

static void parse_words(settings *s, const words *given) {
    parse_betas(given->betas, s->betas);
    s->is_bfloat16 = is_second_choice("precision", given->precision, "f32", "bf16");
    s->is_cosine = is_second_choice("schedule", given->schedule, "constant", "cosine");
    s->recompute = given->recompute ? parse_recompute(given->recompute) : RECOMPUTE_NONE;
    s->workers = given->mesh ? parse_mesh(given->mesh) : 0;
    if (given->recompute && s->activation_budget > 0)
        flags_reject("give --recompute or --activation-budget, not both");
}

static void check_together(settings *s) {
    if (!s->model || (!s->data && !s->is_dry_run))
        flags_reject("%s is required", s->model ? "--data" : "--model");
    if (s->steps > 0 && s->epochs > 0)
        flags_reject("give --steps or --epochs, not both");
    if (s->steps == 0 && s->epochs == 0)
        s->steps = DEFAULT_STEPS;
    if (s->is_dry_run && s->memory_limit > 0)
        flags_reject("--dry-run only prints what is needed, so it takes no --memory-limit");
    if (s->prompt && s->sample_length == 0)
        flags_reject("--prompt needs --sample");
    complete_batches(s);
}

static void read_flags(settings *s, words *given, int argc, char **argv) {
    const flag flags[] = {
        {"model", "DIR", "a folder with GPT-2's config.json; weights start random",
         .text = &s->model},
        {"data", "PATH", "a text file, whose bytes are the tokens", .text = &s->data},
        {"seq-len", "T", "tokens in a sequence (the model's limit, at most 256)",
         .integer = &s->length, .minimum = 1, .maximum = MOST_SEQUENCES},
        {"micro-batch", "N", "sequences that a worker computes at once (4)",
         .integer = &s->micro_batch, .minimum = 1, .maximum = MOST_SEQUENCES},
        {"global-batch", "G", "sequences in a step of the whole job (8 micro-batches)",
         .integer = &s->global_batch, .minimum = 1, .maximum = MOST_SEQUENCES},
        {"steps", "N", "steps to take (1000)", .integer = &s->steps, .minimum = 1,
         .maximum = MOST_STEPS},
        {"epochs", "X", "instead of --steps, passes over the data", .number = &s->epochs,
         .minimum = 1e-6, .maximum = 1e6},
        {"seed", "N", "for the weights, the shuffle and dropout (0)", .integer = &s->seed,
         .maximum = LARGEST_SEED},
        {"no-shuffle", NULL, "take the samples in the order of the file", .on = &s->in_order},
        {"lr", "X", "AdamW's highest learning rate (0.001)", .number = &s->learning_rate,
         .maximum = 1e6},
        {"schedule", "KIND", "constant, or cosine down to 0 (cosine)", .text = &given->schedule},
        {"warmup", "N", "steps of rising rate (cosine: a twentieth; constant: 0)",
         .integer = &s->warmup, .maximum = MOST_STEPS},
        {"betas", "A,B", "AdamW's betas (0.9,0.95)", .text = &given->betas},
        {"weight-decay", "X", "on every parameter (0.01)", .number = &s->weight_decay,
         .maximum = 1e6},
        {"clip", "X", "largest gradient norm, or 0 for no clipping (1)", .number = &s->clip,
         .maximum = 1e30},
        {"precision", "KIND", "f32, or bf16 for activations of half the size (f32)",
         .text = &given->precision},
        {"mesh", "dp=N", "the workers that the job must have (any number)", .text = &given->mesh},
        {"recompute", "HOW", "none, selective or full: less memory for more time (none)",
         .text = &given->recompute},
        {"activation-budget", "SIZE", "instead, recompute as little as fits in SIZE, such as 500M",
         .bytes = &s->activation_budget},
        {"swap", "DIR", "keep activations in a file in DIR until backward",
         .text = &s->swap_folder},
        {"memory-limit", "SIZE", "for this host's workers (the machine's and the cgroup's)",
         .bytes = &s->memory_limit},
        {"dry-run", NULL, "print the memory that each rank will need, and stop",
         .on = &s->is_dry_run},
        {"metrics", "FILE", "append a JSON line for each step", .text = &s->metrics},
        {"sample", "N", "after training, print N generated tokens", .integer = &s->sample_length,
         .maximum = 1e6},
        {"prompt", "TEXT", "what the sample begins with (a new line)", .text = &s->prompt},
        {"temperature", "X", "of the sample; 0 always takes the likeliest (0.8)",
         .number = &s->temperature, .maximum = 100},
    };
    const command_line line = {"--model DIR --data PATH [OPTIONS]",
                               "Trains a language model, alone or as one worker of a job:\n\n  "
                               "hpctl run -n 2 -- hptrain --model DIR --data FILE",
                               flags, COUNT_OF(flags)};
    int operand = flags_parse(&line, argc, argv);
    if (operand < argc)
        flags_reject("unexpected argument \"%s\"", argv[operand]);
}

settings settings_parse(int argc, char **argv) {
    settings s = {
        .learning_rate = 1e-3, .warmup = -1, .weight_decay = 0.01, .clip = 1, .temperature = 0.8};
    words given = {.schedule = "cosine", .betas = "0.9,0.95", .precision = "f32"};
    read_flags(&s, &given, argc, argv);
    parse_words(&s, &given);
    check_together(&s);
    return s;
}
