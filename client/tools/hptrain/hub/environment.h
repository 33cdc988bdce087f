/* Where the hub and its cache are, from the variables that huggingface_hub reads. */
#pragma once

#include "common/files/file.h"

typedef struct hub_environment {
    file_path cache;
    file_path endpoint; /* a URL without a slash at its end */
    bool is_offline;
    long answer_seconds;      /* to wait for a connection, and for a file's description */
    long stall_seconds;       /* to wait for more of a download */
    const char *certificates; /* a file of them to trust, or NULL for the system's */
} hub_environment;

bool hub_environment_read(hub_environment *out, failure *why);

/* The endpoint for messages, without its scheme and any password. */
const char *hub_environment_host(const hub_environment *self);

/* Gives the user's token, for free(), or NULL if there is none. No failure quotes it. */
bool hub_environment_read_token(char **token, failure *why);
