/* Finds out whether a peer has begun a send, without receiving it. */
#include <inttypes.h>

#include "comm/job/group.h"
#include "runtime/sized.h"

enum { SENDER = 0 }; /* its number in a pair's lane */

static bool is_offered(hp_ctx *c, const communicator *pair, uint64_t sequence) {
    Hpd__Probe probe = HPD__PROBE__INIT;
    probe.generation = c->comm->job->links.transports.generation;
    probe.communicator_id = pair->exchange.members.communicator_id;
    probe.sequence = sequence;
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(PROBE, probe, &probe), HPD__REPLY__BODY_DONE);
    bool has_offer = answer && !answer->done->is_held;
    wire_free(answer);
    return has_offer;
}

bool hp_comm_probe(hp_ctx *c, int64_t peer, const hp_comm_options *given) {
    hp_comm_options options;
    const hp_group *group = SIZED_READ(c, &options, given, "hp_comm_options") && job_check(c)
                                ? group_resolve(c, options.group)
                                : NULL;
    if (!group)
        return false;
    const roster *members = &group->communicator->exchange.members;
    if (peer < 0 || peer >= members->count || peer == members->self)
        return REJECT(c, "probe: member %d has no peer %" PRId64 " in a group of %d", members->self,
                      peer, members->count);
    communicator *pair = group_pair(c, group, (int32_t)peer, members->self);
    uint64_t sequence;
    if (!pair || c->comm->job->skips_collectives || !communicator_is_idle(pair, &sequence))
        return false;
    return pair->exchange.members.route == HPD__ROUTE__BROKER
               ? is_offered(c, pair, sequence)
               : exchange_has_news(&pair->exchange, SENDER);
}
