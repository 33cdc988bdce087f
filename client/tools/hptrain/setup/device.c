/* Opens the context on the device of --device, and logs what a user should know of a GPU. */
#include "hptrain/setup/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/log.h"

static void print_warning(void *payload, const char *message) {
    (void)payload;
    log_line(LOG_LEVEL_WARNING, "%s", message);
}

static bool is_under_hpctl(void) {
    return getenv("HP_LAUNCHER_PID") != NULL;
}

/* The flag may come unnoticed from a run's hptrain.conf. */
static void warn_if_assignment_is_overridden(const hptrain_settings *s) {
    const char *assigned = getenv("HP_DEVICE");
    if (is_under_hpctl() && s->is_device_given && assigned && *assigned &&
        strcmp(assigned, s->device) != 0)
        log_line(LOG_LEVEL_WARNING,
                 "--device %s, from the command or its --config, overrides the %s of hpctl run's "
                 "--devices or HP_DEVICE",
                 s->device, assigned);
}

static void warn_if_math_stays_exact(const hptrain_settings *s, const char *device) {
    if (!s->is_math_fast)
        return;
    if (strncmp(device, "cuda", strlen("cuda")) != 0)
        log_line(LOG_LEVEL_WARNING, "--math fast is for CUDA, so %s computes exactly", device);
    else if (!s->is_bfloat16)
        log_line(LOG_LEVEL_WARNING, "--math fast is for bfloat16 products; add --precision bf16");
}

hp_ctx *device_create_context(hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    hp_ctx_options options = {.size = sizeof options,
                              .seed = (uint64_t)s->seed,
                              .warn = print_warning,
                              .swap_folder = s->swap_folder,
                              .device = s->device,
                              .math = s->is_math_fast ? HP_MATH_FAST : HP_MATH_EXACT};
    hp_ctx *c;
    bool assumes_gpu = hp_ctx_create(&options, &c) == HP_ERROR_DEVICE && s->is_dry_run;
    if (assumes_gpu) {
        log_line(LOG_LEVEL_WARNING, "%s; planning for such a GPU all the same", hp_error(c));
        hp_ctx_destroy(c);
        options.device = "cpu";
        hp_ctx_create(&options, &c);
    }
    self->plans_for_gpu = assumes_gpu || device_is_gpu(c);
    return c;
}

void device_warn_of_flags(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    warn_if_assignment_is_overridden(s);
    if (hp_check(c) == HP_OK)
        warn_if_math_stays_exact(s, s->is_dry_run ? s->device : hp_ctx_device(c));
}

bool device_is_gpu(hp_ctx *c) {
    return hp_check(c) == HP_OK && strcmp(hp_ctx_device(c), "cpu") != 0;
}

void device_report(hp_ctx *c) {
    hp_device_info gpu = {.size = sizeof gpu};
    if (device_is_gpu(c) && hp_device_describe(c, NULL, &gpu) == HP_OK)
        log_line(LOG_LEVEL_INFO, "computing on %s: %s, with %s", gpu.name, gpu.model,
                 phrase_bytes((double)gpu.memory_bytes).text);
}

void device_report_usage(hp_ctx *c) {
    hp_device_statistics used = {.size = sizeof used};
    if (!device_is_gpu(c) || hp_device_usage(c, NULL, &used) != HP_OK)
        return;
    log_line(LOG_LEVEL_INFO, "%s: peak memory %s, %" PRId64 " ops through the host%s",
             hp_ctx_device(c), phrase_bytes((double)used.peak_bytes).text, used.host_ops,
             used.host_ops > 0 ? ", which HP_LOG=debug names" : "");
}

/* Under hpctl the worker is started again, which takes the CPU by itself if it has to. */
void device_advise(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (hp_check(c) == HP_ERROR_DEVICE && self->trainer && s->saves && s->workers == 1 &&
        !is_under_hpctl())
        log_line(LOG_LEVEL_INFO, "the same command goes on from the last checkpoint, if there is "
                                 "one, also with --device cpu");
}
