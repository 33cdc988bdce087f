/* Has llama.cpp give a prompt the tokens that it had in training, and stop where the model does. */
#include "models/gguf/prompting.h"

#include <string.h>

#include "template/chat.h"
#include "tokenizer/tokenizer.h"

/* llama.cpp stops at the tokens under these keys, and at a few that it knows by their texts. Its
 * templates print the first as eos_token. */
static const char *const STOP_KEYS[] = {
    "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};

static void add_stop(hp_ctx *c, const gguf_prompting *self, token_list *stops, int32_t token) {
    for (size_t i = 0; i < stops->count; i++)
        if (stops->items[i] == token)
            return;
    if (token >= 0 && token < self->vocab_size)
        token_list_add(c, stops, &token, 1);
}

/* The token that the template ends a turn with, or NO_TOKEN. */
static int32_t find_end_of_turn(hp_ctx *c, const gguf_prompting *self) {
    const char *text =
        self->chat_template ? chat_template_info(self->chat_template)->end_of_turn : "";
    int32_t token = (int32_t)hp_tokenizer_find_ending(self->tokenizer, text);
    if (token == NO_TOKEN && *text)
        ctx_warn(c,
                 "the chat template ends a turn with %s, which is no special token, so give "
                 "llama.cpp that text as a stop",
                 text);
    return token;
}

/* Without an end token llama.cpp would stop at the id 11, which is often a comma. Bytes have no
 * end, and get NUL. */
static bool list_stops(hp_ctx *c, const gguf_prompting *self, token_list *stops) {
    const hp_tokenizer *tokenizer = self->tokenizer;
    add_stop(c, self, stops, tokenizer->info.takes_bytes ? 0 : (int32_t)tokenizer->info.end_token);
    add_stop(c, self, stops, find_end_of_turn(c, self));
    for (size_t i = 0; i < tokenizer->stop_tokens.count; i++)
        add_stop(c, self, stops, tokenizer->stop_tokens.items[i]);
    return (stops->count > 0 && ctx_ok(c)) ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s names no end token, which llama.cpp needs; set eos_token in "
                    "tokenizer_config.json",
                    self->folder);
}

/* Ollama reads the array. */
static void add_stops(hp_ctx *c, const token_list *stops, gguf_header *header) {
    for (size_t i = 0; i < stops->count && i < COUNT_OF(STOP_KEYS); i++)
        gguf_add_uint32(header, STOP_KEYS[i], stops->items[i]);
    gguf_add_int32_array(header, "tokenizer.ggml.eos_token_ids", stops->items, stops->count);
    if (stops->count > COUNT_OF(STOP_KEYS))
        ctx_warn(c,
                 "the model has %zu stop tokens and llama.cpp reads %zu, so it may not stop at the "
                 "last of eos_token_id",
                 stops->count, COUNT_OF(STOP_KEYS));
}

/* The added token that a conversation begins with, or NO_TOKEN. */
static int32_t find_opening_token(hp_ctx *c, const gguf_prompting *self) {
    json_t *messages = json_pack("[{ss ss}]", "role", "user", "content", "Hello");
    chat_request request = {.messages = messages, .adds_generation_prompt = true};
    chat_rendering prompt = {0};
    failure why = {"out of memory for a conversation"};
    bool is_rendered =
        messages && chat_template_render(self->chat_template, &request, &prompt, &why);
    json_decref(messages);
    if (!file_check(c, is_rendered, &why))
        return NO_TOKEN;
    const added_token *longest = NULL;
    for (size_t i = 0; i < self->tokenizer->added.count; i++) {
        const added_token *each = &self->tokenizer->added.items[i];
        if (prompt.length >= each->text.length &&
            memcmp(prompt.text, each->text.bytes, each->text.length) == 0 &&
            (!longest || each->text.length > longest->text.length))
            longest = each;
    }
    return longest ? longest->id : NO_TOKEN;
}

/* A conversation trains with only the tokens that its template prints. llama.cpp would add the
 * tokenizer's own around those, though never a second begin token. */
static bool adds_begin_token(hp_ctx *c, const gguf_prompting *self) {
    const token_list *prefix = &self->tokenizer->prefix;
    return prefix->count > 0 &&
           (!self->chat_template || find_opening_token(c, self) == prefix->items[0]);
}

/* llama.cpp puts a space before a text and after each added token, or before neither. A tokenizer
 * that does only the first needs none for a conversation that begins with an added token. */
static bool adds_space_prefix(hp_ctx *c, const gguf_prompting *self) {
    prepend_scheme scheme = tokenizer_prepend_scheme(self->tokenizer);
    if (scheme != PREPEND_FIRST || !self->chat_template)
        return scheme != PREPEND_NEVER;
    bool adds = find_opening_token(c, self) == NO_TOKEN;
    ctx_warn(c,
             "llama.cpp cannot put a space before a text but not after a special token, as this "
             "tokenizer does; so %s",
             adds ? "a conversation gets a space after each of those"
                  : "the file asks for none, which is right for conversations; begin a plain "
                    "prompt with a space");
    return adds;
}

static bool check_post_processor(hp_ctx *c, const gguf_prompting *self, int32_t end) {
    const token_list *suffix = &self->tokenizer->suffix;
    return (self->tokenizer->prefix.count <= 1 && suffix->count <= 1 &&
            (suffix->count == 0 || suffix->items[0] == end)) ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s: llama.cpp would give other tokens, as the post_processor of "
                    "tokenizer.json adds more than one begin token and the end token",
                    self->folder);
}

/* llama.cpp needs a begin token even where it adds none. */
static int32_t choose_begin_token(const gguf_prompting *self, int32_t end) {
    const hp_tokenizer *tokenizer = self->tokenizer;
    if (tokenizer->prefix.count > 0)
        return tokenizer->prefix.items[0];
    bool is_named = tokenizer->begin_token >= 0 && tokenizer->begin_token < self->vocab_size;
    return is_named ? tokenizer->begin_token : end;
}

static void add_template(const hp_chat_template_info *info, gguf_header *header) {
    gguf_add_text(header, "tokenizer.chat_template", info->text);
    if (info->tool_use_text)
        gguf_add_text(header, "tokenizer.chat_template.tool_use", info->tool_use_text);
}

bool gguf_prompting_describe(hp_ctx *c, const gguf_prompting *self, gguf_header *header,
                             int64_t *added_begin_token) {
    token_list stops = {0};
    if (list_stops(c, self, &stops) && check_post_processor(c, self, stops.items[0])) {
        int32_t begin = choose_begin_token(self, stops.items[0]);
        *added_begin_token = adds_begin_token(c, self) ? begin : NO_TOKEN;
        gguf_add_uint32(header, "tokenizer.ggml.bos_token_id", begin);
        gguf_add_bool(header, "tokenizer.ggml.add_bos_token", *added_begin_token != NO_TOKEN);
        gguf_add_bool(header, "tokenizer.ggml.add_eos_token",
                      self->tokenizer->suffix.count > 0 && !self->chat_template);
        if (!tokenizer_is_over_bytes(self->tokenizer))
            gguf_add_bool(header, "tokenizer.ggml.add_space_prefix", adds_space_prefix(c, self));
        add_stops(c, &stops, header);
    }
    memory_free(c, stops.items);
    if (self->chat_template)
        add_template(chat_template_info(self->chat_template), header);
    return ctx_ok(c);
}
