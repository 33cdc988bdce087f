/* Models of the Hugging Face hub, for the workers of a job. */
#pragma once

#include <hp/base.h>

#include "common/files/file.h"
#include "common/text/text.h"

typedef struct hub_model {
    char name[NAME_SIZE];     /* as in "OWNER/NAME"; "" for a folder that is not from the hub */
    char revision[NAME_SIZE]; /* the branch, tag or commit that was asked for */
    char commit[NAME_SIZE];
    file_path folder;
} hub_model;

typedef struct hub_fetch_options {
    bool needs_tokenizer;
    bool needs_weights;
    bool needs_terms;   /* its card and licence */
    const char *advice; /* ends the message of a failure */
} hub_fetch_options;

/* Brings a model into this host's cache, and sets its `folder` and `commit`. The name and revision
 * have passed the checks of names.h. A commit that is set beforehand is what a run began with, and
 * holds for the whole job; otherwise one worker asks the hub.
 *
 * Every worker calls it, also one whose model has no name, and all wait for the slowest download,
 * however long it takes. A newcomer takes the job's commit, and waits for nobody. */
hp_status hub_fetch(hp_ctx *c, hub_model *model, const hub_fetch_options *options);
