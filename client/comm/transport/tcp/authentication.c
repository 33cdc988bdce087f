/* Authenticates TCP links with ZeroMQ's ZAP. Members prove themselves with their CURVE keys, which
 * also encrypt the link, or on a trusted network with the generation's secret. */
#include "comm/transport/tcp/authentication.h"

#include <inttypes.h>
#include <string.h>

#define DOMAIN "links"

static phrase password_of(const Hpd__Generation *generation) {
    return phrase_format("%016" PRIx64, generation->secret);
}

void authentication_require(void *socket, const Hpd__Generation *generation, const key_pair *own) {
    if (generation->trusts_network)
        zap_guard_with_password(socket, DOMAIN);
    else
        zap_guard_with_key(socket, DOMAIN, own);
}

static bool is_members_key(const Hpd__Generation *generation, const curve_key *key) {
    phrase shown = key_to_wire(key);
    for (size_t rank = 0; rank < generation->n_members; rank++) {
        const Hpd__Worker *member = generation->members[rank];
        if (member->role != HPD__WORKER__ROLE__STANDBY && strcmp(member->link_key, shown.text) == 0)
            return true;
    }
    return false;
}

static zap_status check_peer(void *user, const zap_request *request, phrase *user_id) {
    (void)user_id;
    const Hpd__Generation *generation = user;
    bool is_member = generation->trusts_network
                         ? strcmp(request->password.text, password_of(generation).text) == 0
                         : request->has_key && is_members_key(generation, &request->key);
    return is_member ? ZAP_ADMITTED : ZAP_DENIED;
}

void authentication_serve(void *handler, const Hpd__Generation *generation) {
    zap_serve(handler, check_peer, (void *)generation);
}

bool authentication_offer(void *socket, const Hpd__Generation *generation, const key_pair *own,
                          uint32_t rank) {
    curve_key theirs;
    if (generation->trusts_network)
        zap_offer_password(socket, password_of(generation).text);
    else if (key_from_wire(generation->members[rank]->link_key, &theirs))
        zap_offer_key(socket, own, &theirs);
    else
        return false;
    return true;
}
