/* What all optimizers share: their options and state, the gradient norm and clipping, and the step
 * over the parameters. */
#include "optim/optimizer.h"

#include <inttypes.h>
#include <math.h>

#include "common/float_mode.h"
#include "device/gpu.h"
#include "kernels/math/squares.h"
#include "optim/history.h"
#include "optim/lr_schedule.h"
#include "optim/square_sum.h"
#include "runtime/sized.h"
#include "tensor/copy.h"
#include "tensor/transfer.h"

static const double USUAL_BETAS[2] = {0.9, 0.999};
static const double USUAL_EPSILON = 1e-8;
static const double CLIP_EPSILON = 1e-6; /* as in PyTorch's clip_grad_norm_ */

static void free_state(hp_ctx *c, optimizer_slot *slot) {
    for (int k = 0; k < OPTIMIZER_MAX_STATE; k++) {
        object_release(c, slot->state[k]);
        slot->state[k] = NULL;
    }
    object_release(c, slot->best);
    slot->best = NULL;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_optimizer *self = object_pointer;
    for (int64_t i = 0; i < self->slot_count; i++)
        free_state(c, &self->slots[i]);
    memory_free(c, self->history);
    memory_free(c, self->slots);
    object_release(c, self->model);
}

bool optimizer_check_amount(hp_ctx *c, const char *name, double value) {
    return (isfinite(value) && value >= 0) ||
           REJECT(c, "%s must be 0 or more, not %g", name, value);
}

static bool begin_history(hp_ctx *c, hp_optimizer *self, const hp_optimizer_options *options) {
    if (!options->keeps_history)
        return !options->keeps_best || REJECT(c, "keeps_best needs keeps_history");
    self->keeps_best = options->keeps_best != 0;
    self->history = memory_array(c, 1, sizeof *self->history);
    if (self->history)
        history_clear(self->history);
    return ctx_ok(c);
}

static bool read_settings(hp_ctx *c, hp_optimizer *self, const hp_optimizer_options *given) {
    hp_optimizer_options options;
    if (!SIZED_READ(c, &options, given, "hp_optimizer_options") ||
        !lr_schedule_read(c, options.schedule, &self->schedule) ||
        !begin_history(c, self, &options))
        return false;
    if (self->rule->has_betas ? options.momentum != 0 : options.betas || options.epsilon != 0)
        return REJECT(c, "%s takes no %s", self->rule->name,
                      self->rule->has_betas ? "momentum" : "betas or epsilon");
    self->clip = options.clip;
    self->momentum = options.momentum;
    self->nesterov = options.nesterov != 0;
    if (self->nesterov && self->momentum == 0)
        return REJECT(c, "Nesterov's method needs a momentum");
    self->weight_decay = options.weight_decay;
    self->epsilon = options.epsilon != 0 ? options.epsilon : USUAL_EPSILON;
    for (int i = 0; i < 2; i++) {
        self->betas[i] = (options.betas ? options.betas : USUAL_BETAS)[i];
        if (!(self->betas[i] >= 0 && self->betas[i] < 1))
            return REJECT(c, "a beta must be at least 0 and below 1, not %g", self->betas[i]);
    }
    return optimizer_check_amount(c, "the learning rate", self->learning_rate) &&
           optimizer_check_amount(c, "the clipping norm", self->clip) &&
           optimizer_check_amount(c, "the weight decay", self->weight_decay) &&
           optimizer_check_amount(c, "epsilon", self->epsilon) &&
           optimizer_check_amount(c, "the momentum", self->momentum);
}

/* Makes *state zeros like a parameter's local part, or else has it follow that to its device. */
static void place_state(hp_ctx *c, tensor **state, const tensor *local) {
    const device *where = tensor_is_meta(local) ? &cpu_device : tensor_device(local);
    if (!*state) {
        *state = tensor_create_zeros_on(c, local->dtype, &local->shape, where);
    } else if (tensor_device(*state) != where) {
        tensor *moved = tensor_to(c, *state, where);
        if (!ctx_ok(c)) {
            object_release(c, moved);
            return;
        }
        object_release(c, *state);
        *state = moved;
    }
}

static bool allocate_state(hp_ctx *c, const hp_optimizer *self, optimizer_slot *slot) {
    tensor local = tensor_local(slot->parameter.value);
    if ((slot->state[0] || slot->best) && slot->layout != slot->parameter.value->layout)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "%s was given another layout after its optimizer was made",
                        slot->parameter.path->text);
    if (tensor_is_on_gpu(&local) && local.dtype != HP_FLOAT32)
        return REJECT(c, "%s is %s, but on %s an optimizer takes only float32",
                      slot->parameter.path->text, dtype_name(local.dtype),
                      tensor_device(&local)->name);
    slot->layout = slot->parameter.value->layout;
    for (int k = 0; k < self->rule->count_state(self); k++)
        place_state(c, &slot->state[k], &local);
    if (self->keeps_best && !slot->best)
        slot->best = tensor_create_zeros(c, local.dtype, &local.shape);
    return ctx_ok(c);
}

static bool add_slot(hp_ctx *c, hp_optimizer *self, parameter trained) {
    const tensor *value = trained.value;
    if (value->dtype != HP_FLOAT32 && value->dtype != HP_FLOAT64)
        return REJECT(c,
                      "%s is %s, which loses small updates; an optimizer takes float32 or float64",
                      trained.path->text, dtype_name(value->dtype));
    optimizer_slot *slot = &self->slots[self->slot_count++];
    *slot = (optimizer_slot){.parameter = trained,
                             .learning_rate = self->learning_rate,
                             .weight_decay = self->weight_decay};
    return tensor_is_meta(value) || allocate_state(c, self, slot);
}

static void add_slots(hp_ctx *c, hp_optimizer *self) {
    const parameter_list *all = module_list(c, self->model, ROLE_PARAMETER);
    self->slots = all ? memory_array(c, all->count, sizeof *self->slots) : NULL;
    for (size_t i = 0; self->slots && i < all->count && ctx_ok(c); i++)
        if (all->items[i].value->requires_grad)
            add_slot(c, self, all->items[i]);
    if (self->slot_count == 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the model has no parameter that requires a gradient");
}

hp_status optimizer_create(hp_ctx *c, const optimizer_rule *rule, hp_module *model,
                           double learning_rate, const hp_optimizer_options *options,
                           hp_optimizer **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "the place for the optimizer") || !ctx_require(c, model, "the model"))
        return hp_check(c);
    hp_optimizer *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return c->status;
    self->rule = rule;
    self->model = object_retain(model);
    self->learning_rate = learning_rate;
    if (read_settings(c, self, options))
        add_slots(c, self);
    *out = object_own(c, self);
    return c->status;
}

void hp_optimizer_destroy(hp_ctx *c, hp_optimizer *optimizer) {
    object_disown(c, optimizer);
}

/* Fails for a parameter that requires a gradient but has no slot. */
static bool check_coverage(hp_ctx *c, const hp_optimizer *self) {
    const parameter_list *all = module_list(c, self->model, ROLE_PARAMETER);
    int64_t slot = 0;
    for (size_t i = 0; all && i < all->count; i++) {
        if (slot < self->slot_count && self->slots[slot].parameter.value == all->items[i].value)
            slot++;
        else if (all->items[i].value->requires_grad)
            return CTX_FAIL(c, HP_ERROR_STATE,
                            "%s requires a gradient, but was frozen or missing when the optimizer "
                            "was made; freeze it only after that",
                            all->items[i].path->text);
    }
    return all != NULL;
}

static bool check_has_values(hp_ctx *c, hp_module *model, role kind) {
    const parameter_list *all = module_list(c, model, kind);
    for (size_t i = 0; all && i < all->count; i++) {
        if (all->items[i].value->is_on_other_stage)
            continue;
        if (!tensor_check_has_data(c, all->items[i].value))
            return false;
        if (all->items[i].value->storage->is_uninitialized)
            return CTX_FAIL(c, HP_ERROR_STATE,
                            "%s has no values since hp_module_to_empty; load it, or call "
                            "hp_module_init_parameters",
                            all->items[i].path->text);
    }
    return all != NULL;
}

bool optimizer_allocate(hp_ctx *c, hp_optimizer *self, bool afresh) {
    for (optimizer_slot *slot = self->slots; slot < self->slots + self->slot_count && ctx_ok(c);
         slot++) {
        if (afresh)
            free_state(c, slot);
        if (!slot->parameter.value->is_on_other_stage)
            allocate_state(c, self, slot);
    }
    return ctx_ok(c);
}

bool optimizer_prepare(hp_ctx *c, hp_optimizer *self) {
    return check_has_values(c, self->model, ROLE_PARAMETER) &&
           check_has_values(c, self->model, ROLE_BUFFER) && check_coverage(c, self) &&
           optimizer_allocate(c, self, false);
}

double optimizer_rate(const hp_optimizer *self) {
    return self->learning_rate * lr_schedule_factor(&self->schedule, self->steps_done);
}

phrase optimizer_describe(const hp_optimizer *self) {
    const hp_schedule *s = &self->schedule;
    bool is_cosine = s->kind == HP_SCHEDULE_COSINE;
    phrase decay = is_cosine ? phrase_format("cosine to %.15g at %" PRId64, s->floor, s->steps)
                             : phrase_format("constant");
    return phrase_format(
        "%s (rate %.15g, warm-up %" PRId64
        ", %s, betas %.15g,%.15g, epsilon %.15g, weight decay %.15g, clip %.15g, momentum %.15g%s)",
        self->rule->name, self->learning_rate, s->warmup, decay.text, self->betas[0],
        self->betas[1], self->epsilon, self->weight_decay, self->clip, self->momentum,
        self->nesterov ? " Nesterov" : "");
}

/* Adds a sharded gradient's squares. Every worker of its mesh gets the same sum, with each element
 * in it once. */
static void add_sharded_squares(hp_ctx *c, exact_sum *sum, const tensor *grad) {
    exact_sum own = square_sum_of(c, grad);
    hp_comm_options options = {sizeof options,
                               .group = mesh_group(c, grad->layout->mesh, grad->layout->shards),
                               .label = "a gradient's norm"};
    hp_comm_all_reduce(c, &own, &own, sizeof own / sizeof(int64_t), HP_INT64, HP_COMM_SUM,
                       &options);
    exact_sum_merge(sum, &own);
}

static double sum_squares(hp_ctx *c, tensor *const *grads, int64_t count) {
    exact_sum of_sharded = {0};
    square_sum of_whole = {0};
    for (int64_t i = 0; i < count; i++) {
        if (grads[i] && grads[i]->layout && grads[i]->layout->shards)
            add_sharded_squares(c, &of_sharded, grads[i]);
        else if (grads[i])
            square_sum_add(c, &of_whole, grads[i]);
    }
    exact_sum sum = square_sum_finish(c, &of_whole);
    exact_sum_merge(&sum, &of_sharded);
    return squares_total(&sum);
}

static bool reject_gradient(hp_ctx *c, const hp_optimizer *self, int64_t slot) {
    return CTX_FAIL(c, HP_ERROR_NUMERIC,
                    "in step %" PRId64
                    " the gradient of %s is not finite; a lower learning rate may help",
                    self->steps_done + 1, self->slots[slot].parameter.path->text);
}

/* Computes the gradient norm. If that is not finite, it fails and names a parameter. */
static bool measure_norm(hp_ctx *c, const hp_optimizer *self, tensor *const *grads, double *norm) {
    *norm = sqrt(sum_squares(c, grads, self->slot_count));
    for (int64_t i = 0; !isfinite(*norm) && i < self->slot_count; i++)
        if (!isfinite(sum_squares(c, &grads[i], 1)))
            return reject_gradient(c, self, i);
    return ctx_ok(c);
}

void optimizer_apply(hp_ctx *c, hp_optimizer *self, tensor *const *grads, double scale,
                     double norm) {
    float_mode callers = float_mode_enter(FLOAT_MODE_IEEE);
    bool clips = self->clip > 0 && self->clip < norm + CLIP_EPSILON;
    double clipping = clips ? self->clip / (norm + CLIP_EPSILON) : 1;
    double factor = lr_schedule_factor(&self->schedule, self->steps_done);
    task_list tasks = {0};
    for (int64_t i = 0; i < self->slot_count; i++) {
        optimizer_slot *slot = &self->slots[i];
        if (!grads[i])
            continue;
        slot->steps++;
        tensor weight = tensor_local(slot->parameter.value);
        gpu *before = gpu_make_current(c, tensor_device(&weight)->gpu);
        self->rule->update(c, &(optimizer_update){.tasks = &tasks,
                                                  .optimizer = self,
                                                  .slot = slot,
                                                  .weight = &weight,
                                                  .grad = grads[i],
                                                  .grad_scale = scale * clipping,
                                                  .learning_rate = slot->learning_rate * factor});
        gpu_make_current(c, before);
        if (!ctx_ok(c))
            tensor_abandon_gpu(&weight, "an update of the weights failed halfway");
        storage_note_change(slot->parameter.value->storage);
    }
    task_list_run(c, &tasks);
    float_mode_set(callers);
    self->steps_done++;
}

/* A new reference to a parameter's gradient as the update reads it; NULL after an error. */
static tensor *dense_gradient(hp_ctx *c, const tensor *value) {
    tensor *dense = tensor_dense(c, value->grad, value->dtype);
    tensor *beside = dense ? tensor_to(c, dense, tensor_device(value)) : NULL;
    object_release(c, dense);
    return beside;
}

hp_status hp_optimizer_step(hp_ctx *c, hp_optimizer *optimizer, double *norm) {
    tensor **grads = ctx_require(c, optimizer, "the optimizer")
                         ? memory_array(c, (size_t)optimizer->slot_count, sizeof(tensor *))
                         : NULL;
    if (!grads)
        return hp_check(c);
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        const tensor *value = optimizer->slots[i].parameter.value;
        if (value->unshard_hook)
            ctx_set_error(c, HP_ERROR_STATE,
                          "a model that is sharded or in stages trains only with hp_trainer_step");
        if (value->grad && tensor_check_has_data(c, value) && tensor_check_has_data(c, value->grad))
            grads[i] = dense_gradient(c, value);
    }
    double measured = NAN;
    if (optimizer_prepare(c, optimizer) && measure_norm(c, optimizer, grads, &measured))
        optimizer_apply(c, optimizer, grads, 1, measured);
    if (norm)
        *norm = measured;
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        tensor *value = optimizer->slots[i].parameter.value;
        object_release(c, grads[i]);
        if (!ctx_ok(c))
            continue;
        object_release(c, value->grad);
        value->grad = NULL;
    }
    memory_free(c, grads);
    return c->status;
}
