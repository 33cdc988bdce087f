/* The command `hpctl checkpoint`, which inspects, verifies and merges checkpoints. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int checkpoint_command(int argc, char **argv);
