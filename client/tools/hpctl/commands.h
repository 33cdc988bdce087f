/* hpctl's commands. Each takes the arguments from its own name on, and gives the exit status. */
#pragma once

int run_command(int argc, char **argv);
int declare_command(int argc, char **argv);
int checkpoint_command(int argc, char **argv);
int query_command(int argc, char **argv);
