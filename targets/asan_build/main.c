// Correct, but AddressSanitizer exits 1 if a library is preloaded ahead of it, and so does its leak
// check under ptrace.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *greeting = strdup("hello");
    puts(greeting);
    free(greeting);
}
