/* The names that become parts of paths in the cache. Those that pass here cannot lead out of it. */
#pragma once

#include <stdbool.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

/* OWNER/NAME, or a NAME alone, as the oldest models have. */
bool hub_is_model_name(const char *text);

/* A relative path, none of whose parts is empty or begins with a dot: a file, branch or tag. */
bool hub_is_path(const char *text);

/* A whole commit id, in lower case. */
bool hub_is_commit(const char *text);

/* A SHA-256 or a SHA-1, in lower case. */
bool hub_is_checksum(const char *text);
