/* Prints every op's samples, as KEY|INPUTS|EXPRESSION, for the script that makes their goldens. */
#include <stdio.h>

#include "support/samples.h"

int main(void) {
    for (int i = 0; i < samples_count(); i++) {
        listed_sample listed = samples_at(i);
        printf("%s|%s\n", listed.key.text, samples_describe(listed.sample).text);
    }
    return 0;
}
