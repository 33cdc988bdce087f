/* The command `hpctl top`. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int top_command(int argc, char **argv);
