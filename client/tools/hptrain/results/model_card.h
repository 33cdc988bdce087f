/* The model card of a finished run. */
#pragma once

#include <stdio.h>

#include "hptrain/invocation/run.h"

#define MODEL_CARD_NAME "README.md"

/* What a card tells beside the run's settings. */
typedef struct card_facts {
    const hp_history *history;
    uint64_t weights_hash;
    const char *chart_name; /* of the loss chart's file beside the card; or NULL */
    const char *base_card;  /* the text of the base model's card, or "" */
} card_facts;

/* Writes it as Markdown, under the front matter that the Hugging Face hub reads. */
void model_card_write(FILE *out, const hptrain_run *run, const card_facts *facts);
