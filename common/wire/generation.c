/* Compares generations, and reads commit decisions. */
#include "common/wire/generation.h"

bool generation_equal(const Hpd__GenerationId *a, const Hpd__GenerationId *b) {
    return a && b && a->counter == b->counter && a->epoch == b->epoch && a->daemon == b->daemon;
}

/* Two generations can have one counter only if hpd has lost its state between them. */
bool generation_is_after(const Hpd__GenerationId *a, const Hpd__GenerationId *b) {
    if (!a || !b)
        return a != NULL;
    return a->counter != b->counter ? a->counter > b->counter : a->daemon > b->daemon;
}

bool decision_is_for(const Hpd__Decision *self, const Hpd__GenerationId *generation,
                     uint64_t number) {
    return self && self->number == number && generation_equal(self->generation, generation);
}

bool decision_leaves_state_with(const Hpd__Decision *self, uint32_t rank) {
    for (size_t i = 0; i < self->n_without_state; i++)
        if (self->without_state[i] == rank)
            return false;
    return true;
}
