/* Tries whether descriptors, threads and address space can be had, and names the limit if not. */
#include "common/system/resource_limits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* A ZeroMQ context opens one descriptor for signalling, and each of its two threads one for
 * signalling and one for polling. */
enum { ZMQ_CONTEXT_FILES = 5, ZMQ_CONTEXT_THREADS = 2 };

/* Room for its buffers and for what a program allocates while it connects. */
static const size_t ZMQ_ROOM_BYTES = 32 * MIB;

static rlim_t soft_limit(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

int64_t resource_most_files(void) {
    rlim_t most = soft_limit(RLIMIT_NOFILE);
    return most < INT32_MAX ? (int64_t)most : INT32_MAX;
}

bool resource_check_files(int64_t needed, failure *why) {
    int64_t most = resource_most_files();
    int64_t unused = 0;
    for (int descriptor = 0; descriptor < most && unused < needed; descriptor++)
        unused += fcntl(descriptor, F_GETFD) < 0;
    return unused >= needed || FAIL(why,
                                    "the limit on open files (ulimit -n) is %" PRId64
                                    "; raise it to %" PRId64 " or more",
                                    most, most - unused + needed);
}

static void *do_nothing(void *unused) {
    return unused;
}

/* Starts and joins as many threads as ZeroMQ will, and gives the errno or 0. They block all
 * signals, which are the program's. */
static int try_threads(void) {
    pthread_t threads[ZMQ_CONTEXT_THREADS];
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = 0;
    size_t started = 0;
    while (started < COUNT_OF(threads) &&
           (error = pthread_create(&threads[started], NULL, do_nothing, NULL)) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return error;
}

bool resource_check_for_zmq(int64_t files, failure *why) {
    if (!resource_check_files(ZMQ_CONTEXT_FILES + files, why))
        return false;
    int error = try_threads();
    if (error != 0)
        return FAIL(why, "cannot start a thread (%s): see ulimit -u and the cgroup's pids.max%s",
                    strerror(error), resource_describe_memory_limits().text);
    return resource_can_map(ZMQ_ROOM_BYTES) ||
           FAIL(why, "out of memory: connections need room for %s%s",
                phrase_bytes((double)ZMQ_ROOM_BYTES).text, resource_describe_memory_limits().text);
}

bool resource_can_map(size_t bytes) {
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

static void append_limit(phrase *out, int resource, const char *name) {
    rlim_t bytes = soft_limit(resource);
    if (bytes != RLIM_INFINITY)
        text_append(out->text, sizeof out->text, "; %s is %s", name,
                    phrase_bytes((double)bytes).text);
}

phrase resource_describe_memory_limits(void) {
    phrase limits = {""};
    append_limit(&limits, RLIMIT_AS, "the limit on address space (ulimit -v)");
    append_limit(&limits, RLIMIT_DATA, "the limit on data (ulimit -d)");
    return limits;
}
