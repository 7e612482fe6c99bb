// Bug: this library exports version 1 of codec::table.
#define CODEC_VERSION 1
#include "codec.h"

int writer_level;

__attribute__((constructor)) static void writer_init() { writer_level = codec::table.level; }
