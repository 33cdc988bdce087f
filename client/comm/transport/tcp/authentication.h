/* Authentication of the TCP links: only the members of one generation can connect to each other. */
#pragma once

#include "common/wire/wire.h"
#include "common/wire/zap.h"

/* Makes a socket that is about to listen ask each peer for a key or a password. */
void authentication_require(void *socket, const Hpd__Generation *generation, const key_pair *own);

/* Admits or refuses the peers that have connected. `handler` is from zap_open. */
void authentication_serve(void *handler, const Hpd__Generation *generation);

/* Gives a socket that is about to connect to `rank` its credentials. False if that rank has no
 * valid key. */
bool authentication_offer(void *socket, const Hpd__Generation *generation, const key_pair *own,
                          uint32_t rank);
