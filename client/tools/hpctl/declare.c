/* `hpctl declare`: tells hpd of a job and its mesh before any worker starts. */
#include "hpctl/declare.h"

#include <stdlib.h>

#include "common/layout/layout.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "hpctl/support/connection.h"

static bool tell(const char *address, Hpd__Declare *declaration, failure *why) {
    connection daemon;
    Hpd__Reply *answer = NULL;
    if (connection_open(&daemon, address, why)) {
        connection_send(&daemon, WIRE_REQUEST(DECLARE, declare, declaration));
        answer = connection_await(&daemon, HPD__REPLY__BODY_DONE, -1, why);
    }
    connection_close(&daemon);
    bool is_done = answer != NULL;
    wire_free(answer);
    return is_done;
}

int declare_command(int argc, char **argv) {
    const char *daemon = getenv("HP_DAEMON");
    const char *axes = NULL;
    const char *name = MESH_USUAL_NAME;
    bool withdraws = false;
    const flag flags[] = {
        FLAG("mesh", "AXES", "as in dp=2,tp=4; the job has a worker for each place", .text = &axes),
        FLAG("name", "NAME", "of the mesh (" MESH_USUAL_NAME ")", .text = &name),
        FLAG("withdraw", NULL, "instead, end a job that is yet to start", .on = &withdraws),
        FLAG("daemon", "ENDPOINT", "the hpd to tell (HP_DAEMON, or else the system's)",
             .text = &daemon),
    };
    int operand = flags_parse(
        &(command_line){.usage = "declare JOB --mesh AXES [OPTIONS]",
                        .about =
                            "Declares a job and its mesh, which its workers must then keep to.",
                        .flags = flags,
                        .flag_count = COUNT_OF(flags)},
        argc, argv);
    if (operand + 1 != argc || !text_is_name(argv[operand]))
        flags_reject("declare needs one job's name");
    if (!axes != withdraws)
        flags_reject("declare needs either --mesh or --withdraw");
    mesh_description described;
    failure why;
    if (!mesh_parse(&described, name, axes, &why))
        flags_reject("%s", why.text);
    Hpd__Declare declaration = HPD__DECLARE__INIT;
    declaration.job = argv[operand];
    declaration.mesh = axes ? &described.mesh : NULL;
    if (tell(daemon && *daemon ? daemon : WIRE_SYSTEM_ENDPOINT, &declaration, &why))
        return EXIT_SUCCESS;
    log_line(LOG_LEVEL_ERROR, "%s", why.text);
    return EXIT_FAILURE;
}
