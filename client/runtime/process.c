/* Reads the peak resident set size from /proc/self/status. getrusage would not do: its peak
 * survives exec, and so includes that of the launcher or script that started this process. */
#include "runtime/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text/text.h"

int64_t process_peak_rss(void) {
    static const char FIELD[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    int64_t kibibytes = 0;
    for (char line[PHRASE_SIZE]; fgets(line, sizeof line, status);)
        if (strncmp(line, FIELD, strlen(FIELD)) == 0)
            kibibytes = strtoll(line + strlen(FIELD), NULL, 10);
    fclose(status);
    return kibibytes * KIB;
}
