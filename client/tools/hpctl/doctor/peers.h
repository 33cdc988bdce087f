/* The checks of `hpctl doctor` that concern the network between workers. */
#pragma once

#include "hpctl/doctor/checkup.h"
#include "proto/hpd.pb-c.h"

/* Checks that other hosts could reach a worker here. `daemon` may be NULL. */
void doctor_check_address(checkup *self, const char *daemon);

/* Checks that this host reaches the workers of the report's job. */
void doctor_check_peers(checkup *self, const Hpd__Report *report);
