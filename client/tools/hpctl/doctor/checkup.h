/* The findings of one run of `hpctl doctor`. */
#pragma once

#include "common/macros.h"

typedef enum health { HEALTH_GOOD, HEALTH_POOR, HEALTH_BROKEN } health;

typedef struct checkup {
    health worst;
} checkup;

/* Prints a finding at once, since the next may take seconds. Unless all is well it ends in what to
 * do. */
void checkup_note(checkup *self, const char *topic, health found, const char *format, ...)
    PRINTF_LIKE(4, 5);
