/* Turns a conversation into a model's text, as apply_chat_template of `transformers` does.
 * docs/templates.md has the subset of Jinja and its limits. */
#pragma once

#include "hp/base.h"

typedef struct hp_chat_template hp_chat_template;

/* The sources that name the built-in ChatML. In the second the turns end with the folder's
 * eos_token, for a tokenizer that has no <|im_end|>. */
#define HP_CHAT_TEMPLATE_CHATML "chatml"
#define HP_CHAT_TEMPLATE_CHATML_EOS "chatml-eos"

typedef struct hp_chat_template_info {
    uint64_t size;
    uint64_t hash;       /* of all that decides the text, the date included if it is printed */
    int64_t prints_date; /* not 0: the template names strftime_now */
    /* The texts last as long as the template. */
    const char *text; /* the Jinja source */
    const char
        *tool_use_text; /* the source for conversations with tools, or NULL if it is `text` */
    const char *origin; /* for messages: a file's path, or "the built-in ChatML" */
    /* What ends an assistant's turn before a user's, without white space around it, such as
     * "<|im_end|>"; or "" if nothing does. */
    const char *end_of_turn;
    /* Not 0: as in models for images, a content has to be a list such as [{"type": "text", "text":
     * "Hi"}]. One that is a string is left out or refused. */
    int64_t needs_parts;
} hp_chat_template_info;

typedef struct hp_chat_template_options {
    uint64_t size;
    hp_chat_template_info *info; /* is filled, unless it is NULL */
    /* In place of the folder's template: a built-in one, a file of Jinja, a .json file
     * with a chat_template, or another model's folder. */
    const char *source;
    /* What strftime_now prints: seconds since 1970, shown as UTC. The clock is never read. */
    int64_t date;
} hp_chat_template_options;

/* Whether a Hugging Face folder has a chat template. False also after an error. */
HP_API bool hp_chat_template_exists(hp_ctx *c, const char *folder);

/* Loads the template in a folder's chat_template.jinja, tokenizer_config.json or
 * chat_template.json. The folder's special tokens, such as eos_token, are its variables. `folder`
 * may be NULL if the options have a source. A construct that is not supported is refused by name.
 */
HP_API hp_status hp_chat_template_create(hp_ctx *c, const char *folder,
                                         const hp_chat_template_options *options,
                                         hp_chat_template **out);

/* Frees a template. NULL is ignored. */
HP_API void hp_chat_template_destroy(hp_ctx *c, hp_chat_template *chat_template);

typedef struct hp_chat_template_render_options {
    uint64_t size;
    const char *tools;              /* a JSON array */
    const char *variables;          /* a JSON object, such as {"enable_thinking": false} */
    int64_t adds_generation_prompt; /* not 0: ends with the header of the assistant's next turn */
    int64_t *length; /* unless it is NULL, gets the text's bytes, which may include a NUL */
    /* Unless it is NULL, gets int64 [count, 2]: the first byte of each stretch that the assistant
     * says, and the byte after its last. */
    hp_tensor *spans;
} hp_chat_template_render_options;

/* The text of `messages`, a JSON array of objects. It has its special tokens, so encode it with
 * is_bare. It ends with the innermost scope. */
HP_API const char *hp_chat_template_render(hp_ctx *c, hp_chat_template *chat_template,
                                           const char *messages,
                                           const hp_chat_template_render_options *options);
