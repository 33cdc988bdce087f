/* Opens /dev/null on those of the descriptors 0 to 2 that are closed. */
#include "common/program/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

/* open gives the lowest free number, which is the closed one. */
void descriptors_open_standard(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}
