/* Parses and checks hptrain's flags. */
#include "hptrain/settings.h"

#include <hp/parallel.h>
#include <inttypes.h>
#include <string.h>

#include "common/layout.h"
#include "common/program/flags.h"
#include "common/text.h"

enum {
    MOST_SEQUENCES = 1 << 24,
    MOST_STEPS = 1000000000,
    MOST_WORKERS = 4096,
    HIGHEST_ZERO = 3,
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

static int find_of_three(const char *flag_name, const char *text, const char *const names[3]) {
    for (int i = 0; i < 3; i++)
        if (strcmp(text, names[i]) == 0)
            return i;
    flags_reject("--%s is %s, %s or %s, not \"%s\"", flag_name, names[0], names[1], names[2], text);
}

/* 0 if there is no such axis. */
static int64_t size_of_axis(const Hpd__Mesh *mesh, const char *name) {
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        if (strcmp(mesh->axes[axis]->name, name) == 0)
            return mesh->axes[axis]->size;
    return 0;
}

static void parse_mesh(settings *s, const char *pipeline) {
    static const char *const AXES[] = {"pp", "dp", "shard", "tp"};
    static const char *const SCHEDULES[] = {"1f1b", "gpipe", "interleaved"};
    mesh_description parsed;
    failure why;
    if (!mesh_parse(&parsed, MESH_USUAL_NAME, s->mesh, &why))
        flags_reject("--mesh: %s", why.text);
    const Hpd__Mesh *mesh = &parsed.mesh;
    size_t known = 0;
    for (size_t i = 0; i < COUNT_OF(AXES); i++)
        known += size_of_axis(mesh, AXES[i]) > 0;
    if (known != mesh->n_axes || mesh_count_places(mesh) > MOST_WORKERS)
        flags_reject("--mesh takes the axes pp, dp, shard and tp, each once, with up to %d workers "
                     "in all, not \"%s\"",
                     MOST_WORKERS, s->mesh);
    s->workers = s->mesh ? (int64_t)mesh_count_places(mesh) : 0;
    if (s->zero < 0)
        s->zero = size_of_axis(mesh, "shard") > 0 ? HIGHEST_ZERO : 0;
    s->is_model_divided =
        s->zero > 0 || size_of_axis(mesh, "pp") > 1 || size_of_axis(mesh, "tp") > 1;
    s->pipeline = pipeline ? find_of_three("pipeline", pipeline, SCHEDULES) : HP_PIPELINE_1F1B;
    if (pipeline && size_of_axis(mesh, "pp") == 0)
        flags_reject("--pipeline needs a --mesh with the axis pp");
    if (s->stages_per_worker > 0 && s->pipeline != HP_PIPELINE_INTERLEAVED)
        flags_reject("--stages-per-worker needs --pipeline interleaved");
}

/* The flags whose values are words. */
typedef struct words {
    const char *schedule;
    const char *betas;
    const char *precision;
    const char *recompute;
    const char *pipeline;
} words;

static void parse_words(settings *s, const words *given) {
    static const char *const LEVELS[] = {"none", "selective", "full"};
    parse_betas(given->betas, s->betas);
    s->is_bfloat16 = is_second_choice("precision", given->precision, "f32", "bf16");
    s->is_cosine = is_second_choice("schedule", given->schedule, "constant", "cosine");
    if (given->recompute)
        s->recompute = (recompute_level)find_of_three("recompute", given->recompute, LEVELS);
    parse_mesh(s, given->pipeline);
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
        {"model", "DIR", "a folder with a config.json; weights start random", .text = &s->model},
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
        {"mesh", "AXES", "as in pp=2,dp=2,shard=2,tp=2, outermost first (all on dp)",
         .text = &s->mesh},
        {"zero", "LEVEL",
         "shard 1: optimizer state, 2: gradients too, 3: weights too (0; with a shard axis 3)",
         .integer = &s->zero, .maximum = HIGHEST_ZERO},
        {"pipeline", "KIND", "1f1b, gpipe or interleaved (1f1b)", .text = &given->pipeline},
        {"stages-per-worker", "N", "of an interleaved pipeline (2)",
         .integer = &s->stages_per_worker, .minimum = 2, .maximum = LAYOUT_MAX_STAGES},
        {"recompute", "HOW", "none, selective or full: less memory for more time (none)",
         .text = &given->recompute},
        {"activation-budget", "SIZE", "instead, recompute as little as fits in SIZE, such as 500M",
         .bytes = &s->activation_budget},
        {"swap", "DIR", "keep activations in a file in DIR until backward",
         .text = &s->swap_folder},
        {"memory-limit", "SIZE", "for this host's workers (the machine's and the cgroup's)",
         .bytes = &s->memory_limit},
        {"dry-run", NULL, "print the memory and traffic of each rank, and stop",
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
    settings s = {.learning_rate = 1e-3,
                  .zero = -1,
                  .warmup = -1,
                  .weight_decay = 0.01,
                  .clip = 1,
                  .temperature = 0.8};
    words given = {.schedule = "cosine", .betas = "0.9,0.95", .precision = "f32"};
    read_flags(&s, &given, argc, argv);
    parse_words(&s, &given);
    check_together(&s);
    return s;
}
