/* Publishes which core a worker is on, and moves a thread off a core that a neighbour uses. */
#include "comm/transport/shm/cores.h"

#include <sched.h>

void cores_note_own(const shm_segment *memory) {
    int cpu = sched_getcpu();
    if (memory->own.head->cpu != cpu)
        memory->own.head->cpu = cpu;
}

bool cores_are_shared(const shm_segment *memory, uint32_t rank) {
    return memory->neighbours[rank].head->cpu == memory->own.head->cpu;
}

void cores_move_apart(const shm_segment *memory) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t unused = allowed;
    for (int64_t rank = 0; rank < memory->world_size; rank++)
        if (memory->neighbours[rank].head)
            CPU_CLR((size_t)memory->neighbours[rank].head->cpu, &unused);
    if (CPU_COUNT(&unused) > 0 && sched_setaffinity(0, sizeof unused, &unused) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
    cores_note_own(memory);
}
