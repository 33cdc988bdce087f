/* The command `hpctl keygen`. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int keygen_command(int argc, char **argv);
