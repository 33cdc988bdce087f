/* The commands that steer a running job: pause, resume, stop and drain. */
#pragma once

#include <stdbool.h>

/* Takes the arguments from the command's name on, and gives the exit status. */
int order_command(int argc, char **argv);

/* Whether `command` is one of these. */
bool order_is_command(const char *command);
