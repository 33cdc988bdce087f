/* Moves this worker's part of each trained parameter to and from its slot's copy, which is in
 * host memory. */
#include "optim/best_weights.h"

#include <stdlib.h>
#include <string.h>

#include "optim/history.h"
#include "tensor/transfer.h"

/* Each piece of a GPU's weight costs a wait, so those are large. */
enum { SWAPPED_AT_ONCE = 4096, SWAPPED_AT_ONCE_ON_GPU = 16 * MIB };

typedef enum copy_direction { TO_SLOT, TO_MODEL, BOTH_WAYS } copy_direction;

/* A lack of memory must not stop it, and only makes the pieces small. */
static bool swap_bytes(hp_ctx *c, const tensor *weight, char *best, size_t count) {
    char small[SWAPPED_AT_ONCE];
    char *large = tensor_is_on_gpu(weight) ? malloc(SWAPPED_AT_ONCE_ON_GPU) : NULL;
    char *spare = large ? large : small;
    size_t room = large ? SWAPPED_AT_ONCE_ON_GPU : sizeof small;
    bool is_ok = true;
    for (size_t at = 0; is_ok && at < count; at += room) {
        size_t length = count - at < room ? count - at : room;
        is_ok = tensor_download(c, weight, at, spare, length) &&
                tensor_upload(c, weight, at, best + at, length);
        if (is_ok)
            memcpy(best + at, spare, length);
    }
    free(large);
    return is_ok;
}

/* A GPU's copy can fail, as when no host memory can be pinned, and so could one that undoes it. The
 * state is then a mix of two steps, which only the loss of the device keeps from every reader. */
static void copy_slot(hp_ctx *c, const optimizer_slot *slot, copy_direction direction) {
    if (!slot->best || tensor_bytes(slot->best) == 0)
        return;
    size_t bytes = tensor_bytes(slot->best);
    char *best = tensor_host_data(c, slot->best);
    const tensor *weight = slot->parameter.value;
    bool is_copied = direction == TO_SLOT    ? tensor_download(c, weight, 0, best, bytes)
                     : direction == TO_MODEL ? tensor_upload(c, weight, 0, best, bytes)
                                             : swap_bytes(c, weight, best, bytes);
    if (!is_copied)
        tensor_abandon_gpu(weight, "a copy of the best weights failed halfway");
}

/* Weights are swapped back after an error too, which a recovery may mend. */
static void copy_all(hp_ctx *c, const hp_optimizer *optimizer, copy_direction direction) {
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        const optimizer_slot *slot = &optimizer->slots[i];
        copy_slot(c, slot, direction);
        if (slot->best && direction != TO_SLOT)
            storage_note_change(slot->parameter.value->storage);
    }
}

/* Whether the slots have the best weights, and the model has later ones. */
static bool are_in_slots(const hp_optimizer *optimizer) {
    return optimizer->keeps_best && optimizer->history->best.step >= 0 &&
           optimizer->history->best.step < optimizer->steps_done;
}

void best_weights_keep(hp_ctx *c, const hp_optimizer *optimizer) {
    if (optimizer->keeps_best && optimizer->history->best.step == optimizer->steps_done)
        copy_all(c, optimizer, TO_SLOT);
}

void best_weights_swap(hp_ctx *c, const hp_optimizer *optimizer) {
    if (are_in_slots(optimizer))
        copy_all(c, optimizer, BOTH_WAYS);
}

void best_weights_restore(hp_ctx *c, const hp_optimizer *optimizer) {
    if (are_in_slots(optimizer))
        copy_all(c, optimizer, TO_MODEL);
}
