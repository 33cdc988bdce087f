/* Reads the tokens that a post-processor's template has before and after a single text. */
#include "tokenizer/post_processor.h"

#include <jansson.h>
#include <string.h>

static bool is_token(const hp_tokenizer *self, const json_t *id) {
    return json_is_number(id) && json_number_value(id) >= 0 &&
           json_number_value(id) < (double)self->info.vocabulary;
}

static void read_template(hp_tokenizer *self, const config *step) {
    config all = config_section(step, "special_tokens");
    token_list *side = &self->prefix;
    for (size_t i = 0; i < config_count(step, "single"); i++) {
        config item = config_item(step, "single", i);
        config special = config_section(&item, "SpecialToken");
        if (!special.root) {
            side = &self->suffix;
            continue;
        }
        const char *name = config_text(&special, "id", "");
        const json_t *ids = json_object_get(config_section(&all, name).root, "ids");
        for (size_t k = 0; k == 0 || k < json_array_size(ids); k++) {
            const json_t *id = json_array_get(ids, k);
            if (is_token(self, id))
                token_list_add(step->c, side, &(int32_t){(int32_t)json_number_value(id)}, 1);
            else
                ctx_set_error(step->c, HP_ERROR_FILE, "%s: the post_processor's %s is no token",
                              step->path, name);
        }
    }
}

bool post_processor_read(hp_tokenizer *self, const config *step) {
    size_t count = config_count(step, "processors");
    for (size_t i = 0; i < count; i++) {
        config inner = config_item(step, "processors", i);
        post_processor_read(self, &inner);
    }
    const char *type = config_text(step, "type", "Sequence");
    if (strcmp(type, "TemplateProcessing") == 0)
        read_template(self, step);
    else if (strcmp(type, "Sequence") != 0 && strcmp(type, "ByteLevel") != 0)
        config_refuse(step, "the post_processor", type);
    return ctx_ok(step->c);
}
