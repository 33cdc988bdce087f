/* Passes file descriptors over Unix sockets, with SCM_RIGHTS. Each worker sends one and then takes
 * one, so few are ever in flight, which the kernel limits. */
#include "comm/transport/shm/fd_passing.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <xxhash.h>

#include "comm/control/fork_guard.h"
#include "common/text/text.h"

enum {
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK,
    POLL_MS = (int)(WATCHDOG_POLL_SECONDS * 1000)
};

/* Who a descriptor is from. The secret proves that it is a member of the generation. */
typedef struct fd_sender {
    uint64_t secret;
    uint64_t rank;
} fd_sender;

/* A message with its sender and room for one descriptor. It must not move. */
typedef struct fd_message {
    fd_sender sender;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
} fd_message;

static void prepare(fd_message *self) {
    *self = (fd_message){.part = {.iov_base = &self->sender, .iov_len = sizeof self->sender}};
    self->header = (struct msghdr){.msg_iov = &self->part,
                                   .msg_iovlen = 1,
                                   .msg_control = self->control,
                                   .msg_controllen = sizeof self->control};
}

static struct sockaddr_un address_of(uint64_t name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "hp-%016" PRIx64, name);
    return address;
}

/* Equal host names do not prove that two workers see the same sockets, or are the same user. */
static uint64_t find_namespace(void) {
    char boot[PHRASE_SIZE] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        if (!fgets(boot, sizeof boot, file))
            boot[0] = '\0';
        fclose(file);
    }
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    return XXH3_64bits_withSeed(boot, strlen(boot), network.st_ino << 32 | geteuid()) | 1;
}

bool fd_listener_open(fd_listener *self, failure *why) {
    *self = (fd_listener){.descriptor = socket(AF_UNIX, SOCKET_TYPE, 0)};
    bool is_named = getrandom(&self->name, sizeof self->name, 0) == sizeof self->name;
    struct sockaddr_un address = address_of(self->name);
    if (self->descriptor < 0 || !is_named ||
        bind(self->descriptor, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(self->descriptor, WIRE_MAX_WORLD_SIZE) != 0)
        return FAIL(why, "has no socket to pass shared memory over: %s", strerror(errno));
    fork_guard_add(self->descriptor);
    self->shm_namespace = find_namespace();
    return true;
}

void fd_listener_close(fd_listener *self) {
    if (self->descriptor >= 0)
        close(self->descriptor);
    self->descriptor = -1;
}

/* Any user can connect to an abstract socket, and take the name of one that has closed. */
static bool leads_to_own_user(int connection) {
    struct ucred peer;
    bool is_own =
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == geteuid();
    errno = EPERM;
    return is_own;
}

static bool send_segment(const Hpd__Worker *peer, int descriptor, fd_sender own, failure *why) {
    fd_message message;
    prepare(&message);
    message.sender = own;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    struct sockaddr_un address = address_of(peer->fd_socket);
    int connection = socket(AF_UNIX, SOCKET_TYPE, 0);
    bool is_sent =
        connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address) == 0 &&
        leads_to_own_user(connection) && sendmsg(connection, &message.header, MSG_NOSIGNAL) >= 0;
    if (!is_sent)
        failure_format(why, "cannot pass its shared memory to rank %u: %s", peer->rank,
                       strerror(errno));
    if (connection >= 0)
        close(connection);
    return is_sent;
}

static bool await_readable(int descriptor, watchdog *waiting, int32_t awaited) {
    while (poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, POLL_MS) <= 0)
        if (!watchdog_check(waiting, awaited))
            return false;
    return true;
}

/* The descriptor that came with the next message, or -1. */
static int receive_descriptor(int connection, fd_sender *out) {
    fd_message message;
    prepare(&message);
    long size = recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = size >= 0 ? CMSG_FIRSTHDR(&message.header) : NULL;
    int descriptor = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    *out = message.sender;
    return descriptor;
}

static bool is_awaited(const shm_segment *memory, const membership *member, uint64_t rank) {
    Hpd__Worker *const *workers = member->generation->members;
    return rank < member->generation->n_members && rank != member->rank_slot.rank &&
           workers[rank]->shm_domain == workers[member->rank_slot.rank]->shm_domain &&
           !memory->neighbours[rank].head;
}

/* Takes any one segment that is still missing. What does not come from a member is dropped. */
static bool receive_segment(const fd_listener *self, shm_segment *memory, const membership *member,
                            watchdog *waiting) {
    int32_t missing = 0;
    while (!is_awaited(memory, member, (uint64_t)missing))
        missing++;
    while (await_readable(self->descriptor, waiting, missing)) {
        int connection = accept4(self->descriptor, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (connection < 0)
            return FAIL(waiting->why, "cannot take shared memory from its neighbours: %s",
                        strerror(errno));
        fd_sender from;
        bool has_message =
            leads_to_own_user(connection) && await_readable(connection, waiting, missing);
        int descriptor = has_message ? receive_descriptor(connection, &from) : -1;
        close(connection);
        if (descriptor < 0)
            continue;
        bool is_wanted =
            from.secret == member->generation->secret && is_awaited(memory, member, from.rank);
        bool is_attached =
            is_wanted && shm_segment_attach(memory, (uint32_t)from.rank, descriptor, waiting->why);
        close(descriptor);
        if (is_wanted)
            return is_attached;
    }
    return false;
}

bool fd_passing_exchange_segments(const fd_listener *self, shm_segment *memory,
                                  const membership *member, watchdog *waiting) {
    const Hpd__Generation *generation = member->generation;
    uint32_t rank = member->rank_slot.rank;
    for (size_t step = 1; step < generation->n_members; step++) {
        const Hpd__Worker *peer = generation->members[(rank + step) % generation->n_members];
        if (peer->shm_domain != generation->members[rank]->shm_domain)
            continue;
        if (!send_segment(peer, memory->descriptor,
                          (fd_sender){.secret = generation->secret, .rank = rank}, waiting->why) ||
            !receive_segment(self, memory, member, waiting))
            return false;
    }
    return true;
}
