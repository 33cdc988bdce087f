/* What is particular to the folder of a data set from the Hugging Face hub: the layout of the hub's
 * cache, configurations, and numbered shards. */
#pragma once

#include "data/files/splits.h"
#include "io/file.h"

/* The snapshot of the branch main, if `path` is a data set's folder in the hub's cache. Otherwise
 * `path`. */
file_path hub_folder_resolve(const char *path);

/* Gives the role FILE_UNUSED to the files that are no part of the default configuration, if the
 * folder's README.md lists configurations. Several without a default are an error. */
bool hub_folder_choose_configuration(hp_ctx *c, const char *folder, corpus_file *files,
                                     size_t count);

/* Refuses Parquet shards that train if they are of more than one series, as train_sft-* and
 * train_gen-* are. If `warns`, a warning says that a series lacks some. */
bool hub_folder_check_shards(hp_ctx *c, const char *folder, const corpus_file *files, size_t count,
                             bool warns);
