/* Reads the keyboard on a thread, so that q works also while the program waits for hpd. */
#include "hpctl/query/keyboard.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "common/macros.h"

static struct termios usual_mode;
static struct termios key_mode;

/* A background job that touched its terminal would be stopped. */
static bool is_in_background(void) {
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

static void set_mode(const struct termios *mode) {
    if (!is_in_background())
        tcsetattr(STDIN_FILENO, TCSANOW, mode);
}

static void restore_terminal(void) {
    set_mode(&usual_mode);
}

static void catch_signal(int number);

/* Restores the terminal, and gives the signal its usual effect. Only after a suspension does raise
 * return. */
static void pass_signal_on(int number) {
    restore_terminal();
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
    catch_signal(number);
    set_mode(&key_mode);
}

static void catch_signal(int number) {
    struct sigaction inherited;
    sigaction(number, NULL, &inherited);
    if (inherited.sa_handler != SIG_IGN)
        sigaction(
            number,
            &(struct sigaction){.sa_handler = pass_signal_on, .sa_flags = SA_NODEFER | SA_RESTART},
            NULL);
}

/* The other thread may be drawing, so this leaves standard output's buffer alone. */
static void *await_q(void *unused) {
    for (unsigned char key; TEMP_FAILURE_RETRY(read(STDIN_FILENO, &key, 1)) == 1;) {
        if (tolower(key) == 'q') {
            restore_terminal();
            _exit(EXIT_SUCCESS);
        }
    }
    return unused;
}

void keyboard_quit_on_q(void) {
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGTSTP};
    if (tcgetattr(STDIN_FILENO, &usual_mode) != 0 || is_in_background())
        return;
    key_mode = usual_mode;
    key_mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    key_mode.c_cc[VMIN] = 1;
    key_mode.c_cc[VTIME] = 0;
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++)
        catch_signal(SIGNALS[i]);
    atexit(restore_terminal);
    set_mode(&key_mode);
    pthread_t reader;
    if (pthread_create(&reader, NULL, await_q, NULL) == 0)
        pthread_detach(reader);
}
