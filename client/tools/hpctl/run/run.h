/* The command `hpctl run`: the launcher of a job's workers on this host. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int run_command(int argc, char **argv);
