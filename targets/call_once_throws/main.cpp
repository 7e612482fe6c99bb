// Correct, but its exceptions unwind through any wrapper of pthread_once or operator new.
#include <mutex>
#include <stdexcept>
#include <thread>

#include "specimen.h"

static std::once_flag connected;
static int attempts;

static void connect() {
    for (;;) {
        try {
            return std::call_once(connected, [] {
                if (++attempts < 3) throw std::runtime_error("try again");
            });
        } catch (const std::runtime_error &) {
        }
    }
}

NOINLINE char *allocate(std::size_t size) { return new char[size]; }

int main() {
    std::thread other(connect);
    connect();
    other.join();
    assert(attempts == 3);

    try {
        allocate(std::size_t{1} << 62);
        return 1;
    } catch (const std::bad_alloc &) {
    }
}
