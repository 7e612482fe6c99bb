// Bug: this library needs version 2 of codec::table. If libwriter.so was loaded first it gets
// version 1, and its constructor divides by zero.
#define CODEC_VERSION 2
#include "codec.h"

int reader_lane_size;

__attribute__((constructor)) static void reader_init() { reader_lane_size = 4096 / codec::table.lanes; }
