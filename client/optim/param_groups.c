/* The settings of an optimizer that can change between steps: its schedule, and those of the
 * parameters whose paths match a pattern. */
#include <fnmatch.h>

#include "optim/lr_schedule.h"
#include "optim/optimizer.h"
#include "runtime/sized.h"

hp_status hp_optimizer_set_group(hp_ctx *c, hp_optimizer *optimizer, const char *pattern,
                                 const hp_optimizer_group_options *given) {
    hp_optimizer_group_options options;
    if (!ctx_require(c, optimizer, "the optimizer") || !ctx_require(c, pattern, "the pattern") ||
        !SIZED_READ(c, &options, given, "hp_optimizer_group_options") ||
        (options.learning_rate &&
         !optimizer_check_amount(c, "the learning rate", *options.learning_rate)) ||
        (options.weight_decay &&
         !optimizer_check_amount(c, "the weight decay", *options.weight_decay)))
        return hp_check(c);
    size_t skipped = module_prefix_length(optimizer->model);
    bool has_matched = false;
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        optimizer_slot *slot = &optimizer->slots[i];
        if (fnmatch(pattern, slot->parameter.path->text + skipped, 0) != 0)
            continue;
        has_matched = true;
        if (options.only_vectors && slot->parameter.value->shape.rank != 1)
            continue;
        if (options.learning_rate)
            slot->learning_rate = *options.learning_rate;
        if (options.weight_decay)
            slot->weight_decay = *options.weight_decay;
    }
    if (!has_matched)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "\"%s\" matches none of the optimizer's parameters, such as %s", pattern,
                      optimizer->slots[0].parameter.path->text + skipped);
    return c->status;
}

hp_status hp_optimizer_set_schedule(hp_ctx *c, hp_optimizer *optimizer, const hp_schedule *given) {
    hp_schedule schedule;
    if (ctx_require(c, optimizer, "the optimizer") && lr_schedule_read(c, given, &schedule))
        optimizer->schedule = schedule;
    return hp_check(c);
}
