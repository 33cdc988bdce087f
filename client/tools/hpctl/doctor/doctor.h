/* The command `hpctl doctor`. */
#pragma once

/* Takes the arguments from the command's name on, and gives the exit status. */
int doctor_command(int argc, char **argv);
