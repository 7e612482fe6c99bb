// Correct, but the caller must keep the header alive: the library does not copy it.
static const char *header;
static int header_length;

void set_header(const char *text, int length) {
    header = text;
    header_length = length;
}

int count_fields(void) {
    int fields = 1;
    for (int i = 0; i < header_length; i++) fields += header[i] == ',';
    return fields;
}
