/* What launchers tell hpd: ranks to hold for their workers, and how those workers ended. */
#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static uint32_t count_held(const job *owner, peer_id launcher) {
    uint32_t held = 0;
    for (uint32_t rank = 0; rank < owner->info.world_size; rank++)
        held += owner->workers[rank].info.state == HPD__WORKER__STATE__RESERVED &&
                owner->workers[rank].peer == launcher;
    return held;
}

/* Holds `more` vacant ranks, and lists all that the launcher holds. */
static void hold_ranks(call *from, job *owner, uint32_t more, Hpd__Reserved *answer) {
    for (uint32_t rank = 0; rank < owner->info.world_size; rank++) {
        worker *place = &owner->workers[rank];
        if (more > 0 && place->info.state == HPD__WORKER__STATE__VACANT) {
            place->info.state = HPD__WORKER__STATE__RESERVED;
            place->peer = from->peer;
            place->launcher = from->peer;
            place->heard_at = from->core->now;
            more--;
        }
        if (place->info.state == HPD__WORKER__STATE__RESERVED && place->peer == from->peer)
            answer->ranks[answer->n_ranks++] = rank;
    }
}

bool launch_reserve(call *from) {
    const Hpd__Reserve *reserve = from->request->reserve;
    if (reserve->count < 1 || reserve->count > reserve->world_size)
        return FAIL(&from->why, "%u workers do not fit a world of size %u", reserve->count,
                    reserve->world_size);
    job *owner = job_open(from, reserve->job, reserve->world_size);
    if (!owner)
        return false;
    uint32_t held = count_held(owner, from->peer); /* not 0 if the request is a repeat */
    uint32_t more = reserve->count > held ? reserve->count - held : 0;
    uint32_t vacant = job_count_workers(owner, HPD__WORKER__STATE__VACANT);
    if (more > vacant)
        return FAIL(&from->why, "job %s exists, with room for %u more workers and not %u",
                    owner->info.name, vacant, more);

    Hpd__Reserved answer = HPD__RESERVED__INIT;
    answer.job_id = owner->info.id;
    answer.ranks = must_allocate(held + more, sizeof *answer.ranks);
    hold_ranks(from, owner, more, &answer);
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(RESERVED, reserved, &answer));
    free(answer.ranks);
    return true;
}

bool launch_exited(call *from) {
    const Hpd__Exited *exited = from->request->exited;
    job *owner = job_by_id(from->core, exited->job_id);
    if (!owner || exited->rank >= owner->info.world_size)
        return FAIL(&from->why, "hpd knows no such worker");
    /* A worker that is already lost gains a better account of its end. */
    worker *gone = &owner->workers[exited->rank];
    if (gone->info.state != HPD__WORKER__STATE__LEFT)
        job_remove_worker(from->core, owner, gone, HPD__WORKER__STATE__LOST, exited->cause);
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}
