/* Opens each GPU as a worker would, which includes the test of its arithmetic. */
#include "hpbench/devices.h"

#include <hp/hp.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "common/text/text.h"

static const char *const KINDS[] = {"cuda", "opencl"};

/* `error` is empty if the GPU can be used, and otherwise `info` is not read. */
static void print_json(const char *name, const hp_device_info *info, const char *error) {
    json_t *line = must(*error ? json_pack("{ss ss}", "device", name, "error", error)
                               : json_pack("{ss ss sI}", "device", name, "model", info->model,
                                           "memory", (json_int_t)info->memory_bytes));
    json_dumpf(line, stdout, 0);
    json_decref(line);
    putchar('\n');
}

/* Each GPU gets a context of its own, so that only one is open at a time. */
static void describe(const char *name, bool as_json) {
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_device_info info = {.size = sizeof info};
    hp_device_describe(c, name, &info);
    if (as_json)
        print_json(name, &info, hp_error(c));
    else if (hp_check(c) == HP_OK)
        printf("%s: %s, %s\n", name, info.model, phrase_bytes((double)info.memory_bytes).text);
    else
        printf("%s cannot be used: %s\n", name, hp_error(c));
    fflush(stdout); /* as the next driver may crash */
    hp_ctx_destroy(c);
}

int devices_describe(bool as_json) {
    hp_ctx *c;
    hp_ctx_create(&(hp_ctx_options){.size = sizeof(hp_ctx_options), .device = "env"}, &c);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        log_line(LOG_LEVEL_ERROR, "%s", hp_error(c));
    hp_ctx_destroy(c);

    int64_t total = 0;
    hp_ctx_create(NULL, &c);
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        int64_t count = hp_device_count(c, KINDS[i]);
        for (int64_t number = 0; number < count; number++)
            describe(phrase_format("%s:%" PRId64, KINDS[i], number).text, as_json);
        total += count;
    }
    hp_ctx_destroy(c);
    if (total == 0 && !as_json)
        puts("neither CUDA nor OpenCL has a device on this host");
    return failed || fflush(stdout) != 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
