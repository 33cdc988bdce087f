/* The checks of `hpctl doctor`. */
#pragma once

#include "common/failure.h"
#include "proto/hpd.pb-c.h"

typedef enum health { HEALTH_GOOD, HEALTH_POOR, HEALTH_BROKEN } health;

typedef struct checkup {
    health worst;
} checkup;

/* Prints a finding at once, since the next may take seconds. Unless all is well it ends in what to
 * do. */
void doctor_note(checkup *self, const char *topic, health found, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* BLAS, threads and shared memory, which it tries out with hpbench. */
void doctor_check_host(checkup *self);

/* Whether others could reach a worker here. `daemon` may be NULL. */
void doctor_check_address(checkup *self, const char *daemon);

/* Whether this host reaches the workers of the report's job. */
void doctor_check_peers(checkup *self, const Hpd__Report *report);
