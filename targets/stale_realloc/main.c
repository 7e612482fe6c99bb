// Bug: a pointer to a node is kept while the array grows. At the top of the heap, realloc grows the
// block in place.
#include <stdlib.h>

#include "specimen.h"

struct node {
    char label[24];
    long children;
};

static struct node *nodes;
static size_t count;

NOINLINE struct node *add_node(void) {
    nodes = realloc(nodes, (count + 1) * sizeof *nodes);
    nodes[count] = (struct node){0};
    return &nodes[count++];
}

NOINLINE void adopt(struct node *parent) { parent->children++; }

int main(void) {
    struct node *root = add_node();
    for (int i = 0; i < 3; i++) {
        add_node();
#ifdef FIXED
        root = &nodes[0];
#endif
        adopt(root);
    }
    assert(nodes[0].children == 3);
    free(nodes);
}
