/* The tokens of a conversation, and which of them train. */
#pragma once

#include "data/records/conversation.h"
#include "hp/data.h"
#include "tokenizer/tokenizer.h"

/* All zeros is an empty list. `items` is for memory_free. */
typedef struct span_list {
    hp_dataset_span *items;
    size_t count;
    size_t capacity;
} span_list;

typedef struct conversation_encoder {
    hp_tokenizer *tokenizer;
    hp_chat_template *chat_template;
    /* Of the last conversation: */
    span_list spans;
    failure doubt;   /* what of it the template may have left out; empty if nothing */
    bool loses_call; /* the template leaves out a tool call of a turn that trains */
} conversation_encoder;

/* Renders a record, and puts the ids that apply_chat_template gives it into an empty list. False
 * after recording an error, or with a `complaint` whose subject is the record. */
bool conversation_encode(hp_ctx *c, conversation_encoder *self, const record *source,
                         token_list *out, failure *complaint);
