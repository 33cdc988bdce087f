/* hpctl: starts jobs on this host, and shows what hpd knows. */
#include <string.h>

#include "common/program/flags.h"
#include "hpctl/commands.h"

static const command_line TOP = {
    "COMMAND [OPTIONS]",
    "Commands:\n"
    "  run -n N -- PROGRAM ARGS...  start N workers on this host\n"
    "  declare JOB --mesh AXES      declare a job and its mesh beforehand\n"
    "  status                       the daemons, and how busy they are\n"
    "  jobs                         live and recent jobs\n"
    "  workers JOB                  a job's workers\n"
    "  mesh JOB                     its meshes, and who is where on them\n"
    "  layouts JOB [NAME]           its registered tensors, or who holds what of one\n"
    "  why JOB                      who waits for whom, and who is the straggler\n"
    "  events [JOB]                 what has happened, and what each failure cost\n"
    "  pause JOB, resume JOB        hold a job between two steps, and let it go on\n"
    "  stop JOB                     end a job after the step under way\n"
    "  drain JOB RANK               take a worker out without losing a step\n"
    "  checkpoint ACTION DIR        inspect, verify or merge a checkpoint\n\n"
    "Each takes --help.",
    .takes_command = true,
};

int main(int argc, char **argv) {
    int command = flags_parse(&TOP, argc, argv);
    if (command == argc)
        flags_reject("a command is required");
    if (strcmp(argv[command], "run") == 0)
        return run_command(argc - command, argv + command);
    if (strcmp(argv[command], "declare") == 0)
        return declare_command(argc - command, argv + command);
    if (strcmp(argv[command], "checkpoint") == 0)
        return checkpoint_command(argc - command, argv + command);
    if (order_is_command(argv[command]))
        return order_command(argc - command, argv + command);
    return query_command(argc - command, argv + command);
}
