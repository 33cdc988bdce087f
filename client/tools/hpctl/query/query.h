/* The commands that only ask hpd: status, jobs, workers, mesh, layouts, why and events. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int query_command(int argc, char **argv);

/* The address, for free, of the daemon with the newest job of that name; or NULL after logging why
 * there is none. `daemon` may be NULL or empty, to look among them all. */
char *query_locate_job(const char *daemon, const char *job);
