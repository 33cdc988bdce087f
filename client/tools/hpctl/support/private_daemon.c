/* Makes, finds and removes the folders of private daemons. */
#include "hpctl/support/private_daemon.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/program/must.h"
#include "common/text/text.h"
#include "common/wire/wire.h"

/* The folder of this user's private daemons. It is not under TMPDIR, which batch systems set anew
 * for each job. */
static char *root_path(void) {
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    struct stat status;
    bool is_ours =
        runtime && *runtime == '/' && stat(runtime, &status) == 0 && status.st_uid == geteuid();
    return is_ours ? must_format("%s/hpd-private", runtime)
                   : must_format("/tmp/hpd-private-%u", geteuid());
}

static bool is_ours_alone(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

static bool make_in_root(const char *root, char *folder, failure *why) {
    if (mkdir(root, S_IRWXU) != 0 && errno != EEXIST)
        return FAIL(why, "cannot create %s: %s", root, strerror(errno));
    if (!is_ours_alone(root))
        return FAIL(why,
                    "%s is not a folder that only you can use; remove it, or set XDG_RUNTIME_DIR",
                    root);
    return mkdtemp(folder) || FAIL(why, "cannot create a folder in %s: %s", root, strerror(errno));
}

char *private_daemon_make_folder(failure *why) {
    char *root = root_path();
    char *folder = must_format("%s/XXXXXX", root);
    if (!make_in_root(root, folder, why)) {
        free(folder);
        folder = NULL;
    }
    free(root);
    return folder;
}

char *private_daemon_address(const char *folder) {
    return must_format(WIRE_IPC "%s/hpd.sock", folder);
}

void private_daemon_remove_folder(const char *folder) {
    DIR *files = opendir(folder);
    if (!files)
        return;
    for (struct dirent *file; (file = readdir(files));)
        unlinkat(dirfd(files), file->d_name, 0);
    closedir(files);
    rmdir(folder);
}

/* Whether a Unix socket has a listener. ZeroMQ would keep trying a dead one, so this asks the
 * kernel. A socket that is forbidden counts, so that the user is told of it. */
static bool is_listening(const char *address) {
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    text_copy(place.sun_path, sizeof place.sun_path, address + strlen(WIRE_IPC));
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    bool listening = connect(probe, (struct sockaddr *)&place, sizeof place) == 0 ||
                     errno == EAGAIN || errno == EACCES;
    close(probe);
    return listening;
}

static void append_if_listening(list *addresses, char *address) {
    if (is_listening(address))
        list_append(addresses, address);
    else
        free(address);
}

static void find_daemons(list *addresses) {
    char *root = root_path();
    DIR *folders = is_ours_alone(root) ? opendir(root) : NULL;
    for (struct dirent *entry; folders && (entry = readdir(folders));) {
        char *folder = must_format("%s/%s", root, entry->d_name);
        if (entry->d_name[0] != '.')
            append_if_listening(addresses, private_daemon_address(folder));
        free(folder);
    }
    if (folders)
        closedir(folders);
    free(root);
    append_if_listening(addresses, must_format(WIRE_SYSTEM_ENDPOINT));
}

bool private_daemon_list(const char *named, list *addresses, failure *why) {
    if (named && *named)
        list_append(addresses, must_format("%s", named));
    else
        find_daemons(addresses);
    return addresses->count > 0 ||
           FAIL(why, "no hpd is running: you have no private one, and nothing listens "
                     "on " WIRE_SYSTEM_ENDPOINT "; name one with --daemon");
}
