/* Lists the ops' samples, by walking the linker section that OP_DEFINE fills. */
#include "support/samples.h"

extern const op *const first_op[] __asm__("__start_hp_ops");
extern const op *const end_of_ops[] __asm__("__stop_hp_ops");

int samples_count_ops(void) {
    return (int)(end_of_ops - first_op);
}

const op *samples_op_at(int index) {
    return first_op[index];
}

static int count_own(const op *which) {
    int count = 0;
    while (which->samples && which->samples[count].inputs)
        count++;
    return count;
}

int samples_count(void) {
    int count = 0;
    for (int i = 0; i < samples_count_ops(); i++)
        count += count_own(first_op[i]);
    return count;
}

listed_sample samples_at(int index) {
    const op *const *which = first_op;
    for (; index >= count_own(*which); which++)
        index -= count_own(*which);
    return (listed_sample){.op = *which,
                           .sample = &(*which)->samples[index],
                           .key = phrase_format("%s.%d", (*which)->name, index)};
}

phrase samples_describe(const op_sample *sample) {
    return phrase_format("%s|%s", sample->inputs, sample->torch ? sample->torch : "");
}
