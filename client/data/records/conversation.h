/* A record of any conversational shape, as the arguments of a chat template. */
#pragma once

#include "data/records/message.h"
#include "data/records/record.h"

/* All zeros is an empty conversation. It holds a reference to each value. */
typedef struct conversation {
    json_t *messages;
    json_t *tools;        /* or NULL */
    json_t *variables;    /* the record's chat_template_kwargs, or NULL */
    size_t first_trained; /* the messages before this one are the prompt */
} conversation;

/* Reads a record for which record_is_conversation holds. `complaint` completes a sentence whose
 * subject is the record. Destroy the conversation in any case. */
bool conversation_read(conversation *self, const record *source, message_style style,
                       failure *complaint);
void conversation_destroy(conversation *self);

/* Whether what the assistant says in this message counts in the loss. */
bool conversation_trains(const conversation *self, size_t message);

/* Whether a value is a string that spells a list of messages in JSON. */
bool conversation_is_spelled_in(const json_t *value);
