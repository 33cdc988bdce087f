/* Decides when a job that has fallen back to the broker tries direct links again. */
#include "daemon/core/linking.h"

bool linking_should_renew(const struct job *linked) {
    (void)linked;
    return false;
}
