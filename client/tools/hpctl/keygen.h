/* The command `hpctl keygen`, which makes CURVE keys for TCP. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int keygen_command(int argc, char **argv);
