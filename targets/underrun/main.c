// Bug: for an empty list, dropping the last comma writes a zero just before the block. That byte
// of malloc's header is zero already.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "specimen.h"

NOINLINE void drop_last_comma(char *list) {
    size_t length = strlen(list);
#ifdef FIXED
    if (length == 0) return;
#endif
    list[length - 1] = '\0';
}

static void print_tags(const char *const *tags) {
    char *list = calloc(64, 1);
    for (; *tags; tags++) strcat(strcat(list, *tags), ",");
    drop_last_comma(list);
    printf("[%s]\n", list);
    free(list);
}

int main(void) {
    print_tags((const char *[]){"red", "green", NULL});
    print_tags((const char *[]){NULL});
}
