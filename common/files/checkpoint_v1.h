/* Migration from version 1 of the checkpoint format, whose settings were English phrases and whose
 * model was the hash of a struct. No other module knows either. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The typed settings that mean what those of a version 1 manifest do, for json_decref. NULL if they
 * are not an object of strings, and for lack of memory. */
json_t *checkpoint_v1_migrate_settings(json_t *phrases);

/* Whether a section "model" is one that version 1 has hashed, or could have. */
bool checkpoint_v1_knows_model(const json_t *model);

/* Whether `stored` came from version 1 with the hash of another model than `stated` describes. */
bool checkpoint_v1_has_other_model(const json_t *stored, const json_t *stated);

/* The two functions below compute from typed settings what users still see of version 1. */

/* The library's settings as the names and strings that hp_checkpoints_setting answers to, such as
 * HP_HORIZON_SETTING. For json_decref; NULL for lack of memory. */
json_t *checkpoint_v1_spell_training(const json_t *settings);

/* The `settings_hash` of hp_model_info, from the section "model". */
uint64_t checkpoint_v1_hash_model(const json_t *model);
