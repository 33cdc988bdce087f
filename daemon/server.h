/* The running daemon. */
#pragma once

#include "common/failure.h"
#include "common/program/list.h"
#include "common/route.h"

typedef struct server_config {
    list addresses;
    const char *state_directory; /* NULL keeps the state in memory */
    double lease;
    Hpd__Route route;
    size_t broker_memory; /* bytes for each job */
} server_config;

/* Serves until SIGINT or SIGTERM. False if it could not start or could not store its state. */
bool server_run(const server_config *config, failure *why);
