/* Chooses the builder for a model_type, and serves the builders that a program registers. */
#include "models/architectures.h"

#include <math.h>
#include <string.h>

#include "hp/architecture.h"
#include "models/causal_lm.h"
#include "models/context.h"
#include "models/decoder/decoder.h"
#include "models/families/families.h"
#include "models/gpt2.h"
#include "nn/module.h"

typedef struct registered_architecture {
    object base;
    struct registered_architecture *older;
    char model_type[NAME_SIZE];
    hp_architecture_builder build;
    void *payload;
} registered_architecture;

/* ---- A program's architectures ---- */

hp_status hp_architecture_register(hp_ctx *c, const char *model_type, hp_architecture_builder build,
                                   void *payload) {
    if (!ctx_require(c, model_type, "hp_architecture_register: model_type"))
        return hp_check(c);
    if (!build)
        return hp_fail(c, HP_ERROR_ARGUMENT, "hp_architecture_register: build is NULL");
    if (!text_is_name(model_type))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a model_type is 1 to %d bytes of printable UTF-8",
                      NAME_SIZE - 1);
    registered_architecture *added = object_own(c, object_create(c, sizeof *added, NULL));
    if (!added)
        return hp_check(c);
    added->older = c->models->architectures;
    text_copy(added->model_type, sizeof added->model_type, model_type);
    added->build = build;
    added->payload = payload;
    c->models->architectures = added;
    return HP_OK;
}

static const registered_architecture *find_registered(const hp_ctx *c, const char *model_type) {
    const registered_architecture *each = model_type ? c->models->architectures : NULL;
    while (each && strcmp(each->model_type, model_type) != 0)
        each = each->older;
    return each;
}

bool architectures_is_registered(const hp_ctx *c, const char *model_type) {
    return find_registered(c, model_type) != NULL;
}

static bool check_key(hp_ctx *c, const hp_config *reader, const char *key) {
    return ctx_require(c, reader, "the config") && ctx_require(c, key, "the config's key") &&
           (text_is_name(key) ||
            REJECT(c, "a config's key is 1 to %d bytes of printable UTF-8", NAME_SIZE - 1));
}

int64_t hp_config_integer(hp_ctx *c, hp_config *reader, const char *key, int64_t otherwise,
                          int64_t minimum, int64_t maximum) {
    static const int64_t MOST_EXACT = INT64_C(1) << 53; /* the file's numbers are doubles */
    if (!check_key(c, reader, key))
        return 0;
    return config_reader_integer(reader, key, otherwise, max_i64(minimum, -MOST_EXACT),
                                 min_i64(maximum, MOST_EXACT));
}

double hp_config_number(hp_ctx *c, hp_config *reader, const char *key, double otherwise,
                        double minimum, double maximum) {
    if (check_key(c, reader, key) && !isfinite(otherwise))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the default of %s must be finite, not %g", key,
                      otherwise);
    return ctx_ok(c) ? config_reader_number(reader, key, otherwise, minimum, maximum) : 0;
}

bool hp_config_switch(hp_ctx *c, hp_config *reader, const char *key, bool otherwise) {
    return check_key(c, reader, key) && config_reader_switch(reader, key, otherwise);
}

const char *hp_config_text(hp_ctx *c, hp_config *reader, const char *key, const char *otherwise) {
    return check_key(c, reader, key) ? config_reader_text(reader, key, otherwise) : "";
}

hp_status hp_config_refuse(hp_ctx *c, hp_config *reader, const char *key) {
    if (check_key(c, reader, key) && config_reader_is_set(reader, key))
        config_refuse(&reader->file, "the setting", key);
    return hp_check(c);
}

static bool check_built(hp_ctx *c, const char *type, const hp_module *model,
                        const hp_architecture_info *built) {
    if (model->child_count != 2)
        return REJECT(c, "the builder of %s has to add a decoder and a head, but added %zu modules",
                      type, model->child_count);
    if (built->vocabulary < 1 || built->max_length < 1 || !built->blocks)
        return REJECT(c, "the builder of %s has to set vocabulary, max_length and blocks", type);
    return (built->logit_softcap >= 0 && isfinite(built->logit_softcap)) ||
           REJECT(c, "the builder of %s gave a logit_softcap of %g; it must be 0 or positive", type,
                  built->logit_softcap);
}

static void build_registered(const registered_architecture *self, config_reader *reader,
                             hp_model_info *info, hp_module **out) {
    hp_ctx *c = reader->file.c;
    hp_architecture_info built = {.size = sizeof built};
    if (causal_lm_create(c, &(causal_lm_settings){0}, out) != HP_OK)
        return;
    scope opened = scope_open(c);
    hp_status status = self->build(c, self->payload, reader, *out, &built);
    scope_close(c, opened);
    if (status != HP_OK)
        ctx_set_error(c, status, "the builder of %s has failed", self->model_type);
    if (!ctx_ok(c) || !check_built(c, self->model_type, *out, &built))
        return;
    *(causal_lm_settings *)hp_module_settings(*out) =
        (causal_lm_settings){.vocabulary = built.vocabulary, .softcap = built.logit_softcap};
    *info = (hp_model_info){
        .vocabulary = built.vocabulary, .max_length = built.max_length, .blocks = built.blocks};
}

/* ---- The library's architectures ---- */

static void build_gpt2(config_reader *reader, hp_model_info *info, hp_module **out) {
    hp_ctx *c = reader->file.c;
    gpt2_settings s = {0};
    if (gpt2_read(reader, &s) && gpt2_create(c, &s, out) == HP_OK)
        gpt2_split(c, &s, *out);
    *info = (hp_model_info){
        .vocabulary = s.vocab_size, .max_length = s.max_position_embeddings, .blocks = GPT2_BLOCKS};
}

static void build_decoder(const decoder_family *family, config_reader *reader, hp_model_info *info,
                          hp_module **out) {
    hp_ctx *c = reader->file.c;
    decoder_config described;
    if (!decoder_config_read(reader, family, &described))
        return;
    const decoder_settings *s = &described.settings;
    causal_lm_settings root = {.vocabulary = s->vocab_size,
                               .softcap = s->logit_softcap,
                               .short_length = rope_short_length(&described.rope)};
    if (causal_lm_create(c, &root, out) == HP_OK)
        decoder_create(c, &described, *out);
    *info = (hp_model_info){.vocabulary = s->vocab_size,
                            .max_length = s->max_position_embeddings,
                            .blocks = decoder_config_blocks(&described)};
}

json_t *architectures_build(const config *file, hp_model_info *info, hp_module **out) {
    hp_ctx *c = file->c;
    config_reader reader = {.file = *file, .used = json_object()};
    const char *type = config_reader_text(&reader, "model_type", NULL);
    const registered_architecture *registered = find_registered(c, type);
    const decoder_family *family = families_find(type);
    if (!type)
        ctx_set_error(c, HP_ERROR_FILE, "%s has no model_type; these are supported: gpt2, %s",
                      file->path, families_list().text);
    else if (registered)
        build_registered(registered, &reader, info, out);
    else if (family)
        build_decoder(family, &reader, info, out);
    else if (strcmp(type, "gpt2") == 0)
        build_gpt2(&reader, info, out);
    else
        ctx_set_error(c, HP_ERROR_FILE, "%s: model_type is \"%s\"; these are supported: gpt2, %s",
                      file->path, type, families_list().text);
    return reader.used;
}
