/* Cuts a child's output into lines for the console. A carriage return ends one too, which keeps
 * progress bars moving. */
#include "hpctl/run/forwarder.h"

#include <errno.h>
#include <fcntl.h>
#include <pty.h>
#include <string.h>
#include <unistd.h>

/* The last reads are bounded, since a process that has left the child's group may keep writing. */
enum { MOST_FINAL_READS = 256 };

static bool open_terminal(int ends[2], int like) {
    struct termios raw = {0};
    struct winsize size = {0};
    cfmakeraw(&raw);
    ioctl(like, TIOCGWINSZ, &size);
    if (openpty(&ends[0], &ends[1], NULL, &raw, &size) != 0)
        return false;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    return true;
}

int forwarder_open(forwarder *self, console *output, int target, const char *prefix, failure *why) {
    int ends[2];
    self->console = output;
    self->source = -1;
    if (!(isatty(target) && open_terminal(ends, target)) && pipe2(ends, O_CLOEXEC) != 0) {
        failure_format(why, "cannot make a pipe: %s", strerror(errno));
        return -1;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    self->source = ends[0];
    self->target = target;
    self->prefix = phrase_format("%s", prefix);
    return ends[1];
}

/* Queues a line. `length` includes the line's end. */
static void pass_line(forwarder *self, const char *line, size_t length) {
    bool completes_return = length == 1 && self->follows_return && line[0] == '\n';
    bool repeats_return = length == 1 && self->follows_return && line[0] == '\r';
    self->follows_return = line[length - 1] == '\r';
    if (completes_return)
        console_end_line(self->console, self);
    else if (!repeats_return)
        console_add_line(self->console, self, self->target, self->prefix.text, line, length);
}

static void pass_rest(forwarder *self) {
    if (self->filled == 0)
        return;
    self->line[self->filled] = '\n';
    pass_line(self, self->line, self->filled + 1);
    self->filled = 0;
}

static void pass_whole_lines(forwarder *self) {
    size_t start = 0;
    for (size_t at = 0; at < self->filled; at++) {
        if (self->line[at] != '\n' && self->line[at] != '\r')
            continue;
        pass_line(self, self->line + start, at + 1 - start);
        start = at + 1;
    }
    self->filled -= start;
    memmove(self->line, self->line + start, self->filled);
    if (self->filled == sizeof self->line - 1)
        pass_rest(self);
}

static void close_source(forwarder *self) {
    pass_rest(self);
    close(self->source);
    self->source = -1;
}

bool forwarder_pump(forwarder *self) {
    if (self->source < 0)
        return false;
    long got = TEMP_FAILURE_RETRY(
        read(self->source, self->line + self->filled, sizeof self->line - 1 - self->filled));
    if (got == 0 || (got < 0 && errno != EAGAIN))
        close_source(self);
    if (got <= 0)
        return false;
    self->filled += (size_t)got;
    pass_whole_lines(self);
    return true;
}

void forwarder_finish(forwarder *self) {
    for (int reads = 0; reads < MOST_FINAL_READS && forwarder_pump(self);)
        reads++;
    if (self->source >= 0)
        close_source(self);
    console_end_line(self->console, self);
}
