/* The samples that are made of whole records. The index is a file, so that more records take no
 * more memory. */
#pragma once

#include "data/token_file.h"

/* Cuts the records of a token file into samples of up to `length` inputs, and counts in `info` what
 * became of them. `index` is for input_close in any case. Returns the number of samples. */
int64_t sample_index_write(hp_ctx *c, input_file *index, const token_file *tokens, int64_t length,
                           hp_dataset_info *info);

/* The part of a record that is a sample: its inputs and the token after them. */
bool sample_index_read(hp_ctx *c, const input_file *index, int64_t sample, stored_record *out);
