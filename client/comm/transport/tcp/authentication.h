/* Keeps the direct route's links to the members of one generation. */
#pragma once

#include "common/wire/wire.h"
#include "common/wire/zap.h"

/* For the socket that is about to listen. */
void gate_guard(void *socket, const Hpd__Generation *generation, const key_pair *own);

/* Admits or refuses those who have connected. `handler` is from zap_open. */
void gate_serve(void *handler, const Hpd__Generation *generation);

/* For a socket that is about to connect to `rank`. False if that has no valid key. */
bool gate_approach(void *socket, const Hpd__Generation *generation, const key_pair *own,
                   uint32_t rank);
