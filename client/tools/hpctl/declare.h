/* The command `hpctl declare`, which registers a job and its mesh ahead of its workers. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int declare_command(int argc, char **argv);
