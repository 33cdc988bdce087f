/* The command `hpctl declare`. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int declare_command(int argc, char **argv);
