/* Lets the key q end a program that only draws. */
#pragma once

/* From now on q exits with success at once, and keys are not echoed. The terminal gets its settings
 * back at the exit, and at a signal that ends or suspends the process. It does nothing unless
 * standard input is a terminal that this process may read. */
void keyboard_quit_on_q(void);
