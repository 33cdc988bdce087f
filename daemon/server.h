/* Runs hpd: the event loop that joins its sockets, core, database, broker and HTTP server. */
#pragma once

#include "daemon/auth/policy.h"

/* Serves until SIGINT or SIGTERM. SIGHUP loads the policy again, from these arguments. False if it
 * could not start or could not store its state. */
bool server_run(const policy *first, int argc, char **argv, failure *why);
