/* Keeps a burst of connections from ending hpd.
 *
 * ZeroMQ aborts if accepting on a Unix socket fails with EMFILE, but tries again after ENFILE. It
 * accepts faster than hpd can refuse, so no spare descriptors are enough. The linker binds its
 * calls to this accept4, which reports the one error as the other. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/socket.h>

__attribute__((visibility("default"))) int accept4(int fd, __SOCKADDR_ARG addr,
                                                   socklen_t *restrict addr_len, int flags) {
    __typeof__(accept4) *usual = dlsym(RTLD_NEXT, "accept4");
    int accepted = usual(fd, addr, addr_len, flags);
    if (accepted < 0 && errno == EMFILE)
        errno = ENFILE;
    return accepted;
}
