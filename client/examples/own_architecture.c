/* Registers the first OLMo, which the library lacks, and fine-tunes a Hugging Face folder of it. On
 * several workers it uses tensor parallelism.
 *
 *   hpctl run -n 2 -- own_architecture MODEL TEXT OUT */
#include <hp/hp.h>
#include <stdio.h>
#include <string.h>

enum { STEPS = 10, BATCH = 2, LENGTH = 48, LARGEST = 1 << 20, MOST_LAYERS = 256 };

typedef struct olmo_settings {
    int64_t hidden_size;
    int64_t intermediate_size;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_dim;
    double rope_theta;
} olmo_settings;

/* ---- The forward pass ---- */

/* Gives [batch, heads, length, head_dim]. */
static hp_tensor project(hp_ctx *c, hp_module *m, const char *name, hp_tensor x) {
    const olmo_settings *s = hp_module_settings(m);
    int64_t batch = hp_tensor_size(c, x, 0);
    int64_t length = hp_tensor_size(c, x, 1);
    x = hp_reshape(c, hp_call(c, m, name, x), HP_INTS(batch, length, -1, s->head_dim));
    return hp_transpose(c, x, 1, 2);
}

/* The two calls of the cache also keep packed documents apart. */
static hp_tensor attention(hp_ctx *c, hp_module *m, hp_tensor x) {
    const olmo_settings *s = hp_module_settings(m);
    hp_tensor positions = hp_kv_cache_positions(c, hp_tensor_size(c, x, 1));
    hp_tensor angles = hp_rotary_angles(c, positions, s->head_dim, s->rope_theta);
    angles = hp_dtensor_replicate_like(c, angles, x);
    hp_tensor queries = hp_rotary(c, project(c, m, "q_proj", x), angles);
    hp_tensor keys = hp_rotary(c, project(c, m, "k_proj", x), angles);
    x = hp_kv_cache_attention(c, queries, keys, project(c, m, "v_proj", x), NULL);
    return hp_call(c, m, "o_proj", hp_flatten(c, hp_transpose(c, x, 1, 2), 2, 3));
}

static hp_tensor mlp(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor gate = hp_call(c, m, "gate_proj", x);
    return hp_call(c, m, "down_proj", hp_swiglu(c, gate, hp_call(c, m, "up_proj", x)));
}

/* OLMo's layer norms have no weights. */
static hp_tensor norm(hp_ctx *c, hp_tensor x) {
    return hp_layer_norm(c, x, NULL, NULL, 1e-5);
}

static hp_tensor block(hp_ctx *c, hp_module *m, hp_tensor x) {
    x = hp_add(c, x, hp_call(c, m, "self_attn", norm(c, x)));
    return hp_add(c, x, hp_call(c, m, "mlp", norm(c, x)));
}

/* ---- The builder. Modules have the names that the folder's weights have. ---- */

static void add_linear(hp_ctx *c, hp_module *m, const char *name, int64_t inputs, int64_t outputs,
                       hp_parallel_split_kind split) {
    hp_layer_options options = {sizeof options, .no_bias = true};
    hp_linear_create(c, m, name, inputs, outputs, &options, NULL);
    hp_parallel_split(c, m, name, split, NULL);
}

static void add_block(hp_ctx *c, hp_module *layers, int depth, const olmo_settings *s) {
    char name[16];
    snprintf(name, sizeof name, "%d", depth);
    hp_module_options with_settings = {sizeof with_settings, .settings = s,
                                       .settings_size = sizeof *s};
    hp_module *added;
    hp_module *m;
    hp_module_create(c, layers, name, block, NULL, &added);
    hp_module_create(c, added, "self_attn", attention, &with_settings, &m);
    add_linear(c, m, "q_proj", s->hidden_size, s->heads * s->head_dim, HP_SPLIT_COLUMNS);
    add_linear(c, m, "k_proj", s->hidden_size, s->kv_heads * s->head_dim, HP_SPLIT_COLUMNS);
    add_linear(c, m, "v_proj", s->hidden_size, s->kv_heads * s->head_dim, HP_SPLIT_COLUMNS);
    add_linear(c, m, "o_proj", s->heads * s->head_dim, s->hidden_size, HP_SPLIT_ROWS);
    hp_module_create(c, added, "mlp", mlp, NULL, &m);
    add_linear(c, m, "gate_proj", s->hidden_size, s->intermediate_size, HP_SPLIT_COLUMNS);
    add_linear(c, m, "up_proj", s->hidden_size, s->intermediate_size, HP_SPLIT_COLUMNS);
    add_linear(c, m, "down_proj", s->intermediate_size, s->hidden_size, HP_SPLIT_ROWS);
}

/* The defaults are those of `transformers`. */
static hp_status read_settings(hp_ctx *c, hp_config *config, olmo_settings *s) {
    s->hidden_size = hp_config_integer(c, config, "hidden_size", 4096, 1, LARGEST);
    s->intermediate_size = hp_config_integer(c, config, "intermediate_size", 11008, 1, LARGEST);
    s->heads = hp_config_integer(c, config, "num_attention_heads", 32, 1, LARGEST);
    s->kv_heads = hp_config_integer(c, config, "num_key_value_heads", s->heads, 1, s->heads);
    s->head_dim = s->heads > 0 ? s->hidden_size / s->heads : 0;
    s->rope_theta = hp_config_number(c, config, "rope_theta", 1e4, 1, 1e9);
    s->rope_theta =
        hp_config_number(c, config, "rope_parameters.rope_theta", s->rope_theta, 1, 1e9);
    static const char *const REFUSED[] = {"attention_bias", "attention_dropout", "clip_qkv",
                                          "rope_scaling", "rope_parameters.factor"};
    for (size_t i = 0; i < sizeof REFUSED / sizeof *REFUSED; i++)
        hp_config_refuse(c, config, REFUSED[i]);
    if (strcmp(hp_config_text(c, config, "hidden_act", "silu"), "silu") != 0)
        hp_config_refuse(c, config, "hidden_act");
    return hp_check(c);
}

static hp_status build_olmo(hp_ctx *c, void *payload, hp_config *config, hp_module *model,
                            hp_architecture_info *info) {
    (void)payload;
    olmo_settings s;
    read_settings(c, config, &s);
    int64_t depth = hp_config_integer(c, config, "num_hidden_layers", 32, 1, MOST_LAYERS);
    info->vocabulary = hp_config_integer(c, config, "vocab_size", 50304, 1, LARGEST);
    info->max_length = hp_config_integer(c, config, "max_position_embeddings", 2048, 1, LARGEST);
    info->blocks = "model.layers.*";

    hp_module *decoder; /* without a forward, it calls its children in order */
    hp_module *layers;
    hp_module_create(c, model, "model", NULL, NULL, &decoder);
    hp_embedding_create(c, decoder, "embed_tokens", info->vocabulary, s.hidden_size, NULL, NULL);
    hp_module_create(c, decoder, "layers", NULL, NULL, &layers);
    for (int i = 0; i < depth; i++)
        add_block(c, layers, i, &s);
    hp_activation_create(c, decoder, "norm", norm, NULL);

    hp_init tied = {sizeof tied, .tied = hp_parameter(c, decoder, "embed_tokens.weight")};
    bool is_tied = hp_config_switch(c, config, "tie_word_embeddings", false);
    hp_layer_options head = {sizeof head, .weight = is_tied ? &tied : NULL, .no_bias = true};
    return hp_linear_create(c, model, "lm_head", s.hidden_size, info->vocabulary, &head, NULL);
}

/* ---- Training, as with any of the library's models ---- */

typedef struct fine_tuning {
    hp_module *model;
    hp_dataset *data;
} fine_tuning;

static hp_tensor summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    const fine_tuning *self = payload;
    hp_batch batch = {.size = sizeof batch};
    hp_dataset_read_packed(c, self->data, step * BATCH, BATCH, index, 1, &batch);
    *targets = batch.target_count;
    return hp_model_loss(c, self->model, &batch);
}

static hp_module *load_divided(hp_ctx *c, const char *folder) {
    char axes[32];
    snprintf(axes, sizeof axes, "tp=%d", (int)hp_job_size(c));
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, folder, NULL, &model);
    hp_init_on_device_end(c);
    hp_parallel_plan plan = {sizeof plan, .mesh = hp_job_mesh(c, NULL, axes)};
    hp_parallel_apply(c, model, &plan);
    hp_module_to_empty(c, model, NULL, true);
    hp_model_load(c, model, folder);
    return model;
}

static void train(hp_ctx *c, const char *folder, const char *text, const char *out) {
    fine_tuning self = {.model = load_divided(c, folder)};
    hp_tokenizer *tokenizer;
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_tokenizer_create(c, folder, NULL, &tokenizer);
    hp_dataset_options reading = {sizeof reading, .in_order = true, .tokenizer = tokenizer};
    hp_dataset_create(c, text, LENGTH, &reading, &self.data);
    hp_optimizer_options adamw = {sizeof adamw, .clip = 1, .betas = (double[]){0.9, 0.95}};
    hp_adamw_create(c, self.model, 1e-3, &adamw, &optimizer);
    hp_trainer_create(c, optimizer, summed_loss, &self, NULL, &trainer);
    hp_step_report report = {.size = sizeof report};
    while (hp_trainer_steps_done(trainer) < STEPS && hp_trainer_step(c, trainer, &report) == HP_OK)
        if (hp_job_leads(c))
            printf("step %d: loss %.6f\n", (int)report.step, report.loss);
    hp_model_save(c, self.model, folder, out, NULL);
    hp_trainer_finish(c, trainer, NULL);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: own_architecture MODEL TEXT OUT\n");
        return 2;
    }
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    hp_architecture_register(c, "olmo", build_olmo, NULL);
    train(c, argv[1], argv[2], argv[3]);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
