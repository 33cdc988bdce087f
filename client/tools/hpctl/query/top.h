/* The command `hpctl top`, a live view of jobs in the terminal. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int top_command(int argc, char **argv);
