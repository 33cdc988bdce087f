/* The command `hpctl doctor`, which checks that this host can train. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int doctor_command(int argc, char **argv);
