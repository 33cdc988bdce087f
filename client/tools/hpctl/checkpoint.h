/* hpctl's commands. Each takes the arguments from its own name on, and gives the exit status. */
#pragma once

#include <stdbool.h>

int run_command(int argc, char **argv);
int declare_command(int argc, char **argv);
int checkpoint_command(int argc, char **argv);
int keygen_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int top_command(int argc, char **argv);
int query_command(int argc, char **argv);
int order_command(int argc, char **argv);

bool order_is_command(const char *command);

/* The address, for free, of the daemon with the newest job of that name; or NULL, which it has
 * explained. `daemon` may be NULL or empty, to look among them all. */
char *query_locate_job(const char *daemon, const char *job);
