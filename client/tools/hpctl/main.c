/* hpctl: starts jobs on this host, and shows what hpd knows. */
#include <string.h>

#include "common/program/descriptors.h"
#include "common/program/flags.h"
#include "hpctl/checkpoint.h"
#include "hpctl/declare.h"
#include "hpctl/doctor/doctor.h"
#include "hpctl/keygen.h"
#include "hpctl/order.h"
#include "hpctl/query/query.h"
#include "hpctl/query/top.h"
#include "hpctl/run/run.h"

static const command_line TOP = {
    .usage = "COMMAND [OPTIONS]",
    .about =
        "Starts training jobs on this host, and shows and steers those that hpd has.\n\n"
        "Commands:\n"
        "  run -n N -- PROGRAM ARGS...  start N workers on this host\n"
        "  declare JOB --mesh AXES      declare a job and its mesh beforehand\n"
        "  status                       the daemons, and how busy they are\n"
        "  jobs                         live and recent jobs\n"
        "  top [JOB]                    their speed and loss, or each rank's time, as they run\n"
        "  workers JOB                  a job's workers\n"
        "  mesh JOB                     its meshes, and who is where on them\n"
        "  layouts JOB [NAME]           its registered tensors, or who holds what of one\n"
        "  why JOB                      who waits for whom, and who is the straggler\n"
        "  events [JOB]                 what has happened, and what each failure cost\n"
        "  pause JOB                    hold a job between two steps\n"
        "  resume JOB                   let it go on\n"
        "  stop JOB                     end a job after the step under way\n"
        "  drain JOB RANK               take a worker out without losing a step\n"
        "  checkpoint ACTION DIR        inspect, verify or merge a checkpoint\n"
        "  keygen [FILE]                make a key for TCP\n"
        "  doctor [JOB]                 check this host, and say what to mend\n\n"
        "Each takes --help.",
    .takes_command = true,
};

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} COMMANDS[] = {
    {"run", run_command},       {"declare", declare_command}, {"checkpoint", checkpoint_command},
    {"keygen", keygen_command}, {"doctor", doctor_command},   {"top", top_command},
};

int main(int argc, char **argv) {
    descriptors_open_standard();
    int command = flags_parse(&TOP, argc, argv);
    if (command == argc)
        flags_reject("a command is required");
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (strcmp(argv[command], COMMANDS[i].name) == 0)
            return COMMANDS[i].run(argc - command, argv + command);
    if (order_is_command(argv[command]))
        return order_command(argc - command, argv + command);
    return query_command(argc - command, argv + command);
}
