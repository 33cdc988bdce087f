/* A model's chat template: the public functions, and the choice between its two sources. */
#include "template/chat.h"

#include <strings.h>
#include <xxhash.h>

#include "common/files/python_json.h"
#include "hp/tensor.h"
#include "io/file.h"
#include "runtime/scoped_text.h"
#include "runtime/sized.h"
#include "template/renderer.h"
#include "template/sources.h"
#include "tokenizer/special_tokens.h"

struct hp_chat_template {
    object base;
    hp_chat_template_info info;
    template_sources sources;
    json_t *special_tokens;
    chat_renderer renderers[TEMPLATE_USES];
};

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_chat_template *self = object_pointer;
    for (template_use use = 0; use < TEMPLATE_USES; use++)
        chat_renderer_close(&self->renderers[use]);
    json_decref(self->special_tokens);
    template_sources_free(c, &self->sources);
}

bool hp_chat_template_exists(hp_ctx *c, const char *folder) {
    template_sources sources = {0};
    bool exists = ctx_require(c, folder, "hp_chat_template_exists: folder") &&
                  template_sources_read_folder(c, &sources, folder) &&
                  sources.of[TEMPLATE_DEFAULT].text;
    template_sources_free(c, &sources);
    return exists;
}

static bool read_sources(hp_ctx *c, hp_chat_template *self, const char *folder,
                         const char *source) {
    if (!folder && !source)
        return REJECT(c, "hp_chat_template_create: folder is NULL, and the options have no source");
    if (!(source ? template_sources_read_named(c, &self->sources, source)
                 : template_sources_read_folder(c, &self->sources, folder)))
        return false;
    if (!self->sources.of[TEMPLATE_DEFAULT].text)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has no default chat template; name a file that has one, or %s",
                        source ? source : folder, HP_CHAT_TEMPLATE_CHATML);
    self->special_tokens = special_tokens_read_roles(c, folder);
    if (ctx_ok(c) && source && strcasecmp(source, HP_CHAT_TEMPLATE_CHATML_EOS) == 0 &&
        !json_object_get(self->special_tokens, "eos_token"))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "the chat template %s ends turns with eos_token, but %s names none", source,
                        folder ? folder : "the tokenizer");
    return ctx_ok(c);
}

static bool open_renderers(hp_ctx *c, hp_chat_template *self, int64_t date) {
    for (template_use use = 0; use < TEMPLATE_USES && self->sources.of[use].text; use++) {
        const template_source *source = &self->sources.of[use];
        chat_renderer_settings settings = {.origin = source->origin,
                                           .special_tokens = self->special_tokens,
                                           .date = date,
                                           .most_steps = CHAT_MOST_STEPS};
        failure why;
        bool is_open =
            chat_renderer_open(&self->renderers[use], str_of(source->text), &settings, &why);
        if (!file_check(c, is_open, &why))
            return false;
        if (!strstr(source->text, "messages"))
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "%s is no chat template: it never uses `messages`. A chat template is "
                            "Jinja, as in a model's chat_template.jinja",
                            source->origin);
    }
    return true;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

/* Only the special tokens that the source names count, so that giving a model a pad_token does not
 * change the hash. They are summed, since their order in the files means nothing. */
static uint64_t hash_source(const hp_chat_template *self, const char *text, uint64_t hash) {
    hash = hash_text(hash, text);
    const char *role;
    const json_t *token;
    json_object_foreach (self->special_tokens, role, token)
        if (strstr(text, role))
            hash += hash_text(hash_text(0, role), json_string_value(token));
    return hash;
}

static void fill_info(hp_chat_template *self, int64_t date) {
    const template_source *sources = self->sources.of;
    hp_chat_template_info *info = &self->info;
    *info = (hp_chat_template_info){
        .size = sizeof *info,
        .text = sources[TEMPLATE_DEFAULT].text,
        .tool_use_text = sources[TEMPLATE_TOOL_USE].text,
        .origin = sources[TEMPLATE_DEFAULT].origin,
        .end_of_turn = self->renderers[TEMPLATE_DEFAULT].format.end_of_turn.text,
        .needs_parts = self->renderers[TEMPLATE_DEFAULT].format.needs_parts};
    for (template_use use = 0; use < TEMPLATE_USES && sources[use].text; use++) {
        info->hash = hash_source(self, sources[use].text, info->hash);
        info->prints_date |= strstr(sources[use].text, "strftime_now") != NULL;
    }
    if (info->prints_date)
        info->hash = XXH3_64bits_withSeed(&date, sizeof date, info->hash);
}

hp_status hp_chat_template_create(hp_ctx *c, const char *folder,
                                  const hp_chat_template_options *given, hp_chat_template **out) {
    hp_chat_template_options options;
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "hp_chat_template_create: out") ||
        !SIZED_READ(c, &options, given, "hp_chat_template_options"))
        return hp_check(c);
    hp_chat_template *self = object_create(c, sizeof *self, finalize);
    if (self && read_sources(c, self, folder, options.source) &&
        open_renderers(c, self, options.date)) {
        fill_info(self, options.date);
        SIZED_WRITE(c, options.info, &self->info, "hp_chat_template_info");
    }
    *out = object_own(c, self);
    return c->status;
}

void hp_chat_template_destroy(hp_ctx *c, hp_chat_template *chat_template) {
    object_disown(c, chat_template);
}

const hp_chat_template_info *chat_template_info(const hp_chat_template *self) {
    return &self->info;
}

bool chat_template_render(hp_chat_template *self, const chat_request *request, chat_rendering *out,
                          failure *why) {
    bool uses_tools = request->tools && self->info.tool_use_text;
    return chat_renderer_render(&self->renderers[uses_tools ? TEMPLATE_TOOL_USE : TEMPLATE_DEFAULT],
                                request, out, why);
}

/* Parses an argument of hp_chat_template_render. NULL gives NULL, and so does an error. */
static json_t *parse_argument(hp_ctx *c, const char *text, const char *name, json_type type) {
    if (!text || !ctx_ok(c))
        return NULL;
    failure why;
    phrase whole_name = phrase_format("hp_chat_template_render: %s", name);
    json_t *json = python_json_parse(text, strlen(text), 0, whole_name.text, &why);
    if (!json)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s", why.text);
    else if (json_typeof(json) != type)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s must be a JSON %s", whole_name.text,
                      type == JSON_ARRAY ? "array" : "object");
    return json;
}

static void write_rendering(hp_ctx *c, FILE *out, const void *subject) {
    (void)c;
    const chat_rendering *rendering = subject;
    fwrite(rendering->text, 1, rendering->length, out);
}

static hp_tensor make_span_tensor(hp_ctx *c, const chat_rendering *rendering) {
    int64_t(*bounds)[2] = memory_array(c, rendering->span_count, sizeof *bounds);
    for (size_t i = 0; bounds && i < rendering->span_count; i++) {
        bounds[i][0] = (int64_t)rendering->spans[i].start;
        bounds[i][1] = (int64_t)rendering->spans[i].end;
    }
    hp_tensor spans =
        hp_tensor_from(c, bounds, HP_INT64, HP_INTS((int64_t)rendering->span_count, 2));
    memory_free(c, bounds);
    return spans;
}

static chat_rendering render_texts(hp_ctx *c, hp_chat_template *self, const char *messages_text,
                                   const hp_chat_template_render_options *options) {
    json_t *messages = parse_argument(c, messages_text, "messages", JSON_ARRAY);
    json_t *tools = parse_argument(c, options->tools, "tools", JSON_ARRAY);
    json_t *variables = parse_argument(c, options->variables, "variables", JSON_OBJECT);
    chat_request request = {.messages = messages,
                            .tools = tools,
                            .variables = variables,
                            .adds_generation_prompt = options->adds_generation_prompt != 0,
                            .finds_spans = options->spans != NULL};
    chat_rendering rendering = {.text = ""};
    failure why;
    if (ctx_ok(c) && !chat_template_render(self, &request, &rendering, &why))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s", why.text);
    json_decref(messages);
    json_decref(tools);
    json_decref(variables);
    return rendering;
}

const char *hp_chat_template_render(hp_ctx *c, hp_chat_template *chat_template,
                                    const char *messages,
                                    const hp_chat_template_render_options *given) {
    hp_chat_template_render_options options;
    if (!ctx_require(c, chat_template, "hp_chat_template_render: chat_template") ||
        !ctx_require(c, messages, "hp_chat_template_render: messages") ||
        !SIZED_READ(c, &options, given, "hp_chat_template_render_options"))
        return "";
    chat_rendering rendering = render_texts(c, chat_template, messages, &options);
    if (options.spans)
        *options.spans = make_span_tensor(c, &rendering);
    const char *text = scoped_text(c, write_rendering, &rendering);
    if (options.length)
        *options.length = ctx_ok(c) ? (int64_t)rendering.length : 0;
    return text;
}
