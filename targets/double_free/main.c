// Bug: the error path frees the token, and so does the destructor. The error message reuses the
// address in between, so glibc takes the second free for that of the message.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "specimen.h"

struct parser {
    char *token;
};

char *last_error;

NOINLINE void reject_input(struct parser *parser) {
    free(parser->token);
#ifdef FIXED
    parser->token = NULL;
#endif
    last_error = strdup("not a number");
}

NOINLINE void destroy_parser(struct parser *parser) { free(parser->token); }

int main(void) {
    struct parser parser = {.token = strdup("12x4")};
    if (parser.token[strspn(parser.token, "0123456789")]) {
        reject_input(&parser);
        puts(last_error);
    }
    destroy_parser(&parser);
}
