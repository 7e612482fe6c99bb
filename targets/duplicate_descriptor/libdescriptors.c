// Stands in for libprotobuf: one pool of descriptors per process, with the same last words.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *files[16];
static int count;

void add_generated_file(const char *name) {
    for (int i = 0; i < count; i++) {
        if (strcmp(files[i], name) != 0) continue;
        fprintf(stderr,
                "[libprotobuf ERROR google/protobuf/descriptor_database.cc:58] "
                "File already exists in database: %s\n"
                "[libprotobuf FATAL google/protobuf/descriptor.cc:1358] "
                "CHECK failed: GeneratedDatabase()->Add(encoded_file_descriptor, size): \n",
                name);
        abort();
    }
    files[count++] = name;
}

int generated_files(void) { return count; }
