/* A Hugging Face folder, opened as an hp_model_options says. */
#pragma once

#include "models/import.h"
#include "models/model_config.h"

typedef struct opened_folder {
    hp_model_options options;
    model_config settings;
    import_source source;
} opened_folder;

/* Opens a folder, which need not have config.json. `folder` must outlast it. Close it in any case.
 */
bool opened_folder_open(hp_ctx *c, opened_folder *self, const char *folder,
                        const hp_model_options *given);
void opened_folder_close(hp_ctx *c, opened_folder *self);

/* The two halves of opened_folder_open, for a caller that builds a model in between. */
bool opened_folder_read_settings(hp_ctx *c, opened_folder *self, const char *folder,
                                 const hp_model_options *given, bool is_optional);
bool opened_folder_find_weights(hp_ctx *c, opened_folder *self);
