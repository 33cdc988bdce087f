/* `hpctl pause`, `resume`, `stop` and `drain`: gives a job an order, and waits until it obeys. */
#include "hpctl/order.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/text/text.h"
#include "hpctl/query/query.h"
#include "hpctl/support/connection.h"

enum { ASKING_INTERVAL_MICROSECONDS = 50000 };

typedef struct order_form {
    const char *command;
    const char *about;
    Hpd__Order__Kind kind;
} order_form;

static const order_form FORMS[] = {
    {"pause", "Holds a job between two steps, and returns once it stands still.",
     HPD__ORDER__KIND__PAUSE},
    {"resume", "Lets a paused job go on.", HPD__ORDER__KIND__RESUME},
    {"stop", "Has a job end after the step under way; hptrain then saves a checkpoint.",
     HPD__ORDER__KIND__STOP},
    {"drain", "Takes a worker out of a job between two steps, and returns once it has handed over.",
     HPD__ORDER__KIND__DRAIN},
};

static const order_form *find_form(const char *command) {
    for (size_t i = 0; i < COUNT_OF(FORMS); i++)
        if (strcmp(FORMS[i].command, command) == 0)
            return &FORMS[i];
    return NULL;
}

bool order_is_command(const char *command) {
    return find_form(command) != NULL;
}

static bool give(connection *daemon, Hpd__Order *order, failure *why) {
    for (;; order->only_asks = true) {
        connection_send(daemon, WIRE_REQUEST(ORDER, order, order));
        Hpd__Reply *answer = connection_await(daemon, HPD__REPLY__BODY_DONE, -1, why);
        if (!answer)
            return false;
        bool is_pending = answer->done->is_held;
        wire_free(answer);
        if (!is_pending)
            return true;
        usleep(ASKING_INTERVAL_MICROSECONDS);
    }
}

/* Reads the command line. Gives the address of the daemon that it names, or NULL. */
static const char *parse_arguments(int argc, char **argv, Hpd__Order *order) {
    const order_form *form = find_form(argv[0]);
    const char *daemon = getenv("HP_DAEMON");
    const flag flags[] = {
        FLAG("daemon", "ENDPOINT",
             "whom to tell (HP_DAEMON, or your private daemons and the system's)", .text = &daemon),
    };
    bool takes_rank = form->kind == HPD__ORDER__KIND__DRAIN;
    phrase usage = phrase_format("%s JOB%s [OPTIONS]", form->command, takes_rank ? " RANK" : "");
    int operand = flags_parse(&(command_line){.usage = usage.text,
                                              .about = form->about,
                                              .flags = flags,
                                              .flag_count = COUNT_OF(flags)},
                              argc, argv);
    if (operand + 1 + takes_rank != argc || !text_is_name(argv[operand]))
        flags_reject("%s needs a job's name%s", form->command, takes_rank ? " and a rank" : "");
    int64_t rank = 0;
    if (takes_rank &&
        (!text_to_integer(argv[operand + 1], &rank) || rank < 0 || rank >= WIRE_MAX_WORLD_SIZE))
        flags_reject("\"%s\" is not a rank; hpctl workers lists them", argv[operand + 1]);
    order->kind = form->kind;
    order->job = argv[operand];
    order->rank = (uint32_t)rank;
    return daemon;
}

int order_command(int argc, char **argv) {
    Hpd__Order order = HPD__ORDER__INIT;
    const char *named = parse_arguments(argc, argv, &order);
    char *address = query_locate_job(named, order.job);
    if (!address)
        return EXIT_FAILURE;
    connection daemon;
    failure why;
    bool is_done = connection_open(&daemon, address, &why) && give(&daemon, &order, &why);
    if (!is_done)
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
    connection_close(&daemon);
    free(address);
    return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}
