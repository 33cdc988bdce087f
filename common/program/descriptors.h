/* The standard descriptors that a program is started with. */
#pragma once

/* Opens /dev/null as each of standard input, output and error that is closed. Call it first in
 * main: otherwise a file or socket takes that number, and gets what the program prints. */
void descriptors_open_standard(void);
