/* Finds a family by its model_type. */
#include "models/families/families.h"

#include <string.h>

static const decoder_family *const ALL[] = {&FAMILY_GEMMA2,  &FAMILY_GEMMA3, &FAMILY_GEMMA3_TEXT,
                                            &FAMILY_GRANITE, &FAMILY_LLAMA,  &FAMILY_MINISTRAL,
                                            &FAMILY_MISTRAL, &FAMILY_OLMO2,  &FAMILY_PHI3,
                                            &FAMILY_QWEN2,   &FAMILY_QWEN3,  &FAMILY_SMOLLM3};

const decoder_family *families_find(const char *model_type) {
    for (size_t i = 0; model_type && i < COUNT_OF(ALL); i++)
        if (strcmp(model_type, ALL[i]->model_type) == 0)
            return ALL[i];
    return NULL;
}

phrase families_list(void) {
    phrase list = {""};
    for (size_t i = 0; i < COUNT_OF(ALL); i++)
        text_append(list.text, sizeof list.text, "%s%s", i > 0 ? ", " : "", ALL[i]->model_type);
    return list;
}
