/* Parses hptrain's flags, checks them together, and fills in the defaults that need no file. */
#include "hptrain/invocation/settings.h"

#include <hp/gguf.h>
#include <hp/parallel.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/files/file.h"
#include "common/layout/axis_role.h"
#include "common/layout/layout.h"
#include "common/program/flags.h"
#include "common/text/device_name.h"
#include "common/text/encoding.h"
#include "common/text/text.h"
#include "hptrain/invocation/flags.h"

enum {
    MOST_WORKERS = 4096,
    DEFAULT_MICRO_BATCH = 4,
    DEFAULT_MICRO_BATCHES = 8,
    DEFAULT_INTERVAL = 100,
    DEFAULT_SAMPLE_LENGTH = 200,
    DEFAULT_ANSWER_LENGTH = 1024
};

static const double DEFAULT_TEMPERATURE = 0.8;
static const double DEFAULT_CHAT_TOP_P = 0.9;

static const char *const COMMAND_NAMES[] = {"train", "eval",   "sample", "tokenize",
                                            "chat",  "export", "verify"};

const char *settings_command_name(hptrain_command which) {
    return COMMAND_NAMES[which];
}

static const char *const BASE_DTYPE_NAMES[] = {[HP_BASE_FLOAT32] = "f32",
                                               [HP_BASE_BFLOAT16] = "bf16",
                                               [HP_BASE_Q8_0] = "q8",
                                               [HP_BASE_Q4_0] = "q4"};

/* --base-dtype also takes the names that GGUF and --quantize have for the blocks. */
static const char *const BLOCK_NAMES[COUNT_OF(BASE_DTYPE_NAMES)] = {
    [HP_BASE_Q8_0] = "q8_0", [HP_BASE_Q4_0] = "q4_0"};

const char *settings_base_dtype_name(hp_base_dtype dtype) {
    return BASE_DTYPE_NAMES[dtype];
}

hp_base_dtype settings_find_base_dtype(const char *name) {
    for (size_t i = HP_BASE_FLOAT32; name && i < COUNT_OF(BASE_DTYPE_NAMES); i++)
        if (strcasecmp(name, BASE_DTYPE_NAMES[i]) == 0 ||
            (BLOCK_NAMES[i] && strcasecmp(name, BLOCK_NAMES[i]) == 0))
            return (hp_base_dtype)i;
    return HP_BASE_AS_STORED;
}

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

static void complete_batches(hptrain_settings *s) {
    s->is_micro_batch_given = s->micro_batch > 0;
    s->is_global_batch_given = s->global_batch > 0;
    if (!s->is_micro_batch_given) {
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

static void parse_last_batch(hptrain_settings *s, const char *given) {
    s->is_last_batch_given = given != NULL;
    s->asks_for_short_batches =
        given ? !is_second_choice("last-batch", given, "short", "filled") : s->steps == 0;
}

static int find_of_three(const char *flag_name, const char *text, const char *const names[3]) {
    for (int i = 0; i < 3; i++)
        if (strcasecmp(text, names[i]) == 0)
            return i;
    flags_reject("--%s is %s, %s or %s, not \"%s\"", flag_name, names[0], names[1], names[2], text);
}

/* The size of the mesh's axis with this role, or 0 if it has none. */
static int64_t size_of_axis(const Hpd__Mesh *mesh, axis_role wanted) {
    const Hpd__Axis *axis = mesh_axis_with_role(mesh, wanted);
    return axis ? axis->size : 0;
}

static void parse_mesh(hptrain_settings *s, const char *pipeline) {
    static const char *const SCHEDULES[] = {"1f1b", "gpipe", "interleaved"};
    mesh_description parsed;
    failure why;
    if (!mesh_parse(&parsed, MESH_USUAL_NAME, s->mesh, &why))
        flags_reject("--mesh: %s", why.text);
    const Hpd__Mesh *mesh = &parsed.mesh;
    size_t known = 0;
    for (int each = 0; each < AXIS_ROLES; each++)
        known += size_of_axis(mesh, (axis_role)each) > 0;
    if (known != mesh->n_axes || mesh_count_places(mesh) > MOST_WORKERS)
        flags_reject("--mesh takes the axes " AXIS_ROLE_NAMES ", each once, with up to %d workers "
                     "in all, not \"%s\"",
                     MOST_WORKERS, s->mesh);
    s->workers = s->mesh ? (int64_t)mesh_count_places(mesh) : 0;
    if (s->zero < 0)
        s->zero = size_of_axis(mesh, AXIS_SHARD) > 0 ? HIGHEST_ZERO : 0;
    s->is_tensor_parallel = size_of_axis(mesh, AXIS_TENSOR) > 1;
    s->is_model_divided =
        s->zero > 0 || size_of_axis(mesh, AXIS_PIPELINE) > 1 || s->is_tensor_parallel;
    s->pipeline = pipeline ? find_of_three("pipeline", pipeline, SCHEDULES) : HP_PIPELINE_1F1B;
    if (pipeline && size_of_axis(mesh, AXIS_PIPELINE) == 0)
        flags_reject("--pipeline needs a --mesh with the axis pp");
    if (s->stages_per_worker > 0 && s->pipeline != HP_PIPELINE_INTERLEAVED)
        flags_reject("--stages-per-worker needs --pipeline interleaved");
}

static void parse_device(hptrain_settings *s, const char *math) {
    s->is_device_given = s->device != NULL;
    const char *source = s->is_device_given ? "--device" : "HP_DEVICE";
    const char *inherited = getenv("HP_DEVICE");
    bool runs_model = s->command != COMMAND_TOKENIZE && s->command != COMMAND_EXPORT;
    if (!s->device)
        s->device = runs_model && inherited && *inherited ? inherited : "cpu";
    if (!device_name_is_valid(s->device))
        flags_reject("%s is " DEVICE_NAME_FORMS ", not \"%s\"", source, s->device);
    s->is_math_fast = is_second_choice("math", math, "exact", "fast");
}

static void parse_words(hptrain_settings *s, const flag_words *given) {
    static const char *const LEVELS[] = {"none", "selective", "full"};
    static const char *const DTYPE_NAMES[] = {"f32", "bf16", "f16"};
    static const hp_dtype DTYPES[] = {HP_FLOAT32, HP_BFLOAT16, HP_FLOAT16};
    if (given->out_dtype)
        s->out_dtype = DTYPES[find_of_three("out-dtype", given->out_dtype, DTYPE_NAMES)];
    s->saves = s->command == COMMAND_TRAIN && !given->saves_nothing && !s->verifies;
    parse_betas(given->betas, s->betas);
    s->is_bfloat16 = is_second_choice("precision", given->precision, "f32", "bf16");
    s->base_dtype = settings_find_base_dtype(given->base_dtype);
    if (given->base_dtype && s->base_dtype == HP_BASE_AS_STORED)
        flags_reject("--base-dtype is f32, bf16, q8 or q4, not \"%s\"", given->base_dtype);
    s->is_cosine = is_second_choice("schedule", given->schedule, "constant", "cosine");
    s->is_recompute_given = given->recompute != NULL;
    if (given->recompute)
        s->recompute = (recompute_level)find_of_three("recompute", given->recompute, LEVELS);
    parse_mesh(s, given->pipeline);
    if (given->recompute && s->activation_budget > 0)
        flags_reject("give --recompute or --activation-budget, not both");
}

static void check_saving(hptrain_settings *s) {
    bool keeps_nothing = s->command == COMMAND_TRAIN && !s->saves && !s->verifies;
    if (keeps_nothing && (s->out || s->checkpoint_every >= 0 || s->kept > 0 || s->out_dtype))
        flags_reject("--no-save takes no --out, --checkpoint-every, --keep or --out-dtype");
    if (s->out && !*s->out)
        flags_reject("--out is empty");
    if (s->checkpoint_every < 0)
        s->checkpoint_every = DEFAULT_INTERVAL;
}

/* The file's name goes into a Modelfile, which has no escapes. */
static void parse_export(hptrain_settings *s, const char *quantize) {
    static const char *const TYPES[] = {
        [HP_GGUF_F16] = "f16", [HP_GGUF_Q8_0] = "q8_0", [HP_GGUF_Q4_0] = "q4_0"};
    if (!s->gguf == !s->out)
        flags_reject("give either --gguf or --out");
    if (s->gguf ? s->out_dtype != 0 : quantize != NULL)
        flags_reject("--quantize goes with --gguf, and --out-dtype with --out");
    if (s->gguf && !text_is_name(basename(s->gguf)))
        flags_reject("--gguf needs a file's name of UTF-8 without control characters");
    s->gguf_type = quantize ? find_of_three("quantize", quantize, TYPES) : HP_GGUF_F16;
}

/* A path that is given again counts once, in its last place. */
static void drop_repeats(list *paths) {
    for (size_t later = paths->count; later-- > 0;)
        for (size_t i = later; i-- > 0;)
            if (path_is_same(paths->items[i], paths->items[later])) {
                list_remove(paths, i, 1);
                later--;
            }
}

static void check_date(const char *given) {
    struct tm day = {0};
    phrase again = {""};
    if (strptime(given, DATE_FORMAT, &day) && timegm(&day) >= 0)
        strftime(again.text, sizeof again.text, DATE_FORMAT, &day);
    if (!*given || strcmp(given, again.text) != 0)
        flags_reject("--chat-date takes a day such as 2025-01-31, not \"%s\"", given);
}

static void check_inputs(hptrain_settings *s) {
    if (s->chat_date)
        check_date(s->chat_date);
    bool has_data = s->data_paths.count > 0;
    bool reads_data =
        s->command == COMMAND_TRAIN || s->command == COMMAND_EVAL || s->command == COMMAND_TOKENIZE;
    bool needs_data = s->is_dry_run ? s->validation_paths.count > 0 : reads_data;
    if (!s->model || (needs_data && !has_data))
        flags_reject("%s is required", s->model ? "--data" : "--model");
    if (s->validation_paths.count > 0 && s->validation_samples == 0)
        flags_reject("--val-samples 0 would use none of --val-data");
    drop_repeats(&s->data_paths);
    drop_repeats(&s->validation_paths);
}

static void check_together(hptrain_settings *s) {
    check_inputs(s);
    if (s->steps > 0 && s->epochs > 0)
        flags_reject("give --steps or --epochs, not both");
    if ((s->prompt || s->temperature >= 0 || s->top_k > 0 || s->top_p > 0) && s->sample_length == 0)
        flags_reject("--prompt, --temperature, --top-k and --top-p need --sample");
    if (s->temperature < 0)
        s->temperature = DEFAULT_TEMPERATURE;
    if (s->top_p == 0)
        s->top_p = s->command == COMMAND_CHAT ? DEFAULT_CHAT_TOP_P : 1;
    if (s->system && utf8_valid_length(s->system, strlen(s->system)) < strlen(s->system))
        flags_reject("--system is not UTF-8");
    check_saving(s);
    complete_batches(s);
}

hptrain_settings settings_parse(int argc, char **argv) {
    static hptrain_settings s = {.validation_samples = -1,
                                 .eval_every = -1,
                                 .checkpoint_every = -1,
                                 .audit_every = DEFAULT_INTERVAL,
                                 .verify_from = -1,
                                 .verify_to = -1,
                                 .learning_rate = -1,
                                 .zero = -1,
                                 .warmup = -1,
                                 .weight_decay = 0.01,
                                 .clip = 1,
                                 .lora_dropout = -1,
                                 .temperature = -1};
    bool is_named = false;
    for (size_t i = 0; argc > 1 && !is_named && i < COUNT_OF(COMMAND_NAMES); i++) {
        is_named = strcmp(argv[1], COMMAND_NAMES[i]) == 0;
        s.command = is_named ? (hptrain_command)i : COMMAND_TRAIN;
    }
    if (s.command == COMMAND_SAMPLE)
        s.sample_length = DEFAULT_SAMPLE_LENGTH;
    if (s.command == COMMAND_CHAT)
        s.sample_length = DEFAULT_ANSWER_LENGTH;
    flag_words given = {
        .schedule = "cosine", .betas = "0.9,0.95", .precision = "f32", .math = "exact"};
    flags_read(&s, &given, argc - is_named, argv + is_named);
    parse_words(&s, &given);
    parse_device(&s, given.math);
    parse_last_batch(&s, given.last_batch);
    if (!s.verifies || s.recorded_out)
        check_together(&s);
    if (s.command == COMMAND_EXPORT)
        parse_export(&s, given.quantize);
    return s;
}
