/* A context for one input. */
#include "fuzz.h"

static void ignore_warning(void *payload, const char *message) {
    (void)payload;
    (void)message;
}

hp_ctx *library_open(void) {
    hp_ctx *c;
    hp_ctx_options options = {sizeof options, .threads = 1, .warn = ignore_warning};
    REQUIRE(hp_ctx_create(&options, &c) == HP_OK, hp_error(c));
    return c;
}

void library_close(hp_ctx *c) {
    REQUIRE((hp_check(c) == HP_OK) == (*hp_error(c) == '\0'), hp_error(c));
    hp_ctx_destroy(c);
}
