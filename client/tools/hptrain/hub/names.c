/* Checks the names of models, files, revisions and blobs, which come from users and servers. */
#include "hptrain/hub/names.h"

#include <fnmatch.h>
#include <string.h>

#include "common/text/text.h"

enum { LONGEST_MODEL_NAME = 193 }; /* an owner and a name of 96 characters each */

/* The cache's folders have "--" in place of the slash, so no name has that. */
bool hub_is_model_name(const char *text) {
    return strlen(text) <= LONGEST_MODEL_NAME && !strstr(text, "--") && !strstr(text, "..") &&
           fnmatch("?([A-Za-z0-9_]*([-A-Za-z0-9_.])/)[A-Za-z0-9_]*([-A-Za-z0-9_.])", text,
                   FNM_EXTMATCH) == 0;
}

bool hub_is_path(const char *text) {
    return text_is_name(text) && *text != '/' && *text != '.' && !strstr(text, "/.") &&
           !strstr(text, "//") && text[strlen(text) - 1] != '/';
}

static bool is_hexadecimal(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_is_commit(const char *text) {
    return is_hexadecimal(text, SHA1_DIGITS);
}

bool hub_is_checksum(const char *text) {
    return is_hexadecimal(text, SHA1_DIGITS) || is_hexadecimal(text, SHA256_DIGITS);
}
