/* Checks the TCP links between workers on different hosts. */
#include "hpctl/doctor/peers.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/report/describe.h"
#include "common/wire/address.h"
#include "common/wire/wire.h"

enum { PATIENCE_MS = 2000, MOST_FAILURES = 5 };

void doctor_check_address(checkup *self, const char *daemon) {
    const char *wanted = getenv("HP_INTERFACE");
    bool is_chosen = wanted && *wanted;
    phrase own = daemon ? address_toward_endpoint(daemon) : (phrase){""};
    failure why;
    if (is_chosen && !address_of_own_interface(wanted, &own, &why))
        checkup_note(self, "peers", HEALTH_BROKEN, "%s; name one of those, or unset it", why.text);
    else if (address_is_for_others(own.text))
        checkup_note(self, "peers", HEALTH_GOOD, "workers here will listen on %s", own.text);
    else if (is_chosen)
        checkup_note(self, "peers", HEALTH_POOR,
                     "HP_INTERFACE is loopback, which other hosts cannot reach; unset it");
    else
        checkup_note(self, "peers", HEALTH_GOOD,
                     "workers here will listen on the address that leads to their peers");
}

/* Connects a socket, with a timeout. Gives an errno, or 0. */
static int await_connection(int probe, const struct addrinfo *place) {
    if (connect(probe, place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS)
        return errno;
    int error = ETIMEDOUT;
    if (poll(&(struct pollfd){.fd = probe, .events = POLLOUT}, 1, PATIENCE_MS) == 1)
        getsockopt(probe, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error;
}

/* Connects to a worker's endpoint, and gives an errno or 0. It hangs up before the handshake, which
 * a worker does not notice. */
static int try_endpoint(const char *endpoint) {
    const char *rest = wire_after_scheme(endpoint, WIRE_TCP);
    phrase host;
    const char *port = rest ? address_split(rest, &host) : NULL;
    struct addrinfo wanted = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                              .ai_socktype = SOCK_STREAM};
    struct addrinfo *place;
    if (!port || getaddrinfo(host.text, port, &wanted, &place) != 0)
        return EINVAL;
    int probe = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int error = probe < 0 ? errno : await_connection(probe, place);
    if (probe >= 0)
        close(probe);
    freeaddrinfo(place);
    return error;
}

static void check_links(checkup *self, const Hpd__Report *report) {
    int reached = 0;
    int failures = 0;
    for (size_t rank = 0; rank < report->n_workers && failures < MOST_FAILURES; rank++) {
        const Hpd__Worker *peer = report->workers[rank];
        if (peer->state != HPD__WORKER__STATE__JOINED || !*peer->endpoint)
            continue;
        int error = try_endpoint(peer->endpoint);
        reached += error == 0;
        failures += error != 0;
        if (error != 0)
            checkup_note(
                self, "peers", HEALTH_BROKEN,
                "rank %u on %s cannot be reached at %s (%s); set HP_PORTS to ports that the "
                "firewall lets through, or HP_INTERFACE to another network",
                peer->rank, peer->host, peer->endpoint, strerror(error));
    }
    if (failures == 0)
        checkup_note(self, "peers", HEALTH_GOOD, "this host reaches all %d that listen", reached);
}

void doctor_check_peers(checkup *self, const Hpd__Report *report) {
    const Hpd__Job *job = report->jobs[0];
    if (job->state != HPD__JOB__STATE__RUNNING)
        checkup_note(self, "peers", HEALTH_POOR,
                     "the job's state is %s, so it has no links; see hpctl why",
                     report_job_state(job).text);
    else if (job->route == HPD__ROUTE__DIRECT)
        check_links(self, report);
    else if (job->route == HPD__ROUTE__BROKER && job->asked_route != HPD__ROUTE__BROKER)
        checkup_note(
            self, "peers", HEALTH_POOR,
            "they could not reach each other, so hpd carries their data, which is slower; set "
            "HP_PORTS to ports that the firewall lets through, or HP_INTERFACE to another network");
    else
        checkup_note(self, "peers", HEALTH_GOOD, "the job needs no links between hosts");
}
