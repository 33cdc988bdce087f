/* Shares a memfd without a server. Each holder listens on an abstract socket, its beacon, and never
 * accepts. Connecting to one tells the holder's process id, and the memfd is then opened through
 * /proc, as only its own user can. So a holder that is busy or frozen serves as well as any. */
#include "io/shared_region.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/system/resource_limits.h"

enum {
    BEACONS = 64, /* of one region; further holders go without */
    SOCKET_TYPE = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
    SIZE_SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL,
    /* For a maker that has bound the first beacon, and is about to listen. */
    SEARCHES = 50,
    SEARCH_INTERVAL_MICROSECONDS = 2000
};

static phrase file_name(uint64_t name) {
    return phrase_format("hp-region-%016" PRIx64, name);
}

static struct sockaddr_un beacon_address(uint64_t name, int number) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_copy(address.sun_path + 1, sizeof address.sun_path - 1,
              phrase_format("%s-%u-%d", file_name(name).text, geteuid(), number).text);
    return address;
}

/* A listening socket, or -1 if another process has that beacon. */
static int take_beacon(uint64_t name, int number) {
    struct sockaddr_un address = beacon_address(name, number);
    int beacon = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (beacon < 0 || (bind(beacon, (struct sockaddr *)&address, sizeof address) == 0 &&
                       listen(beacon, SOMAXCONN) == 0))
        return beacon;
    close(beacon);
    return -1;
}

/* The process behind a beacon, or 0. Any user can take the name of an abstract socket. */
static pid_t find_holder(uint64_t name, int number) {
    struct sockaddr_un address = beacon_address(name, number);
    struct ucred peer;
    int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (probe < 0)
        return 0;
    bool is_own =
        connect(probe, (struct sockaddr *)&address, sizeof address) == 0 &&
        getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == geteuid();
    close(probe);
    return is_own ? peer.pid : 0;
}

static bool leads_to_region(const char *link, uint64_t name) {
    phrase wanted = phrase_format("/memfd:%s (deleted)", file_name(name).text);
    phrase found = {""};
    return readlink(link, found.text, sizeof found.text - 1) > 0 &&
           strcmp(found.text, wanted.text) == 0;
}

/* The holder may have used the number for another file since, so what is opened is checked too. */
static int open_link(const char *link, uint64_t name, size_t bytes) {
    int descriptor = leads_to_region(link, name) ? open(link, O_RDWR | O_CLOEXEC) : -1;
    struct stat status;
    if (descriptor < 0 ||
        (leads_to_region(phrase_format("/proc/self/fd/%d", descriptor).text, name) &&
         fstat(descriptor, &status) == 0 && (size_t)status.st_size == bytes))
        return descriptor;
    close(descriptor);
    return -1;
}

static int open_from_holder(pid_t holder, uint64_t name, size_t bytes) {
    int descriptor = -1;
    glob_t links = {0};
    glob(phrase_format("/proc/%d/fd/*", holder).text, GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; descriptor < 0 && i < links.gl_pathc; i++)
        descriptor = open_link(links.gl_pathv[i], name, bytes);
    globfree(&links);
    return descriptor;
}

static int open_existing(uint64_t name, size_t bytes) {
    int descriptor = -1;
    for (int number = 0; descriptor < 0 && number < BEACONS; number++) {
        pid_t holder = find_holder(name, number);
        descriptor = holder > 0 ? open_from_holder(holder, name, bytes) : -1;
    }
    return descriptor;
}

/* Growing a file past its limit would be a signal, not an error. */
static int create_file(uint64_t name, size_t bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return -1;
    int descriptor = memfd_create(file_name(name).text, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor < 0 || (ftruncate(descriptor, (off_t)bytes) == 0 &&
                           fcntl(descriptor, F_ADD_SEALS, SIZE_SEALS) == 0))
        return descriptor;
    close(descriptor);
    return -1;
}

/* Of several that find no region at the same time, the one that gets the first beacon makes it. */
static void find_or_create(shared_region *self, uint64_t name) {
    for (int search = 0; search < SEARCHES; search++) {
        if (search > 0)
            usleep(SEARCH_INTERVAL_MICROSECONDS);
        self->descriptor = open_existing(name, self->bytes);
        if (self->descriptor >= 0)
            return;
        self->beacon = take_beacon(name, 0);
        if (self->beacon >= 0)
            break;
    }
    self->descriptor = create_file(name, self->bytes);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    shared_region *self = object_pointer;
    if (self->beacon >= 0)
        close(self->beacon);
    if (self->descriptor >= 0)
        close(self->descriptor);
    if (!self->data)
        return;
    munmap(self->data, self->bytes);
    memory_count(&c->memory, -(int64_t)self->bytes);
}

shared_region *shared_region_open(hp_ctx *c, uint64_t name, size_t bytes) {
    shared_region *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->bytes = bytes;
    self->descriptor = -1;
    self->beacon = -1;
    if (name != 0)
        find_or_create(self, name);
    for (int number = 0; self->descriptor >= 0 && self->beacon < 0 && number < BEACONS; number++)
        self->beacon = take_beacon(name, number);
    int sharing = self->descriptor >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing, self->descriptor, 0);
    if (data == MAP_FAILED) {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for %s%s",
                      phrase_bytes((double)bytes).text, resource_describe_memory_limits().text);
        object_release(c, self);
        return NULL;
    }
    madvise(data, bytes, MADV_HUGEPAGE);
    self->data = data;
    memory_count(&c->memory, (int64_t)bytes);
    return self;
}

void shared_region_protect(const shared_region *self) {
    mprotect(self->data, self->bytes, PROT_READ);
}
