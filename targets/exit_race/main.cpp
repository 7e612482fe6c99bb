// Bug: a detached thread flushes a global sink every 2 ms, and goes on after exit has destroyed it.
// The process is normally gone before the next flush.
#include <chrono>
#include <memory>
#include <thread>

#include "specimen.h"

struct Sink {
    virtual ~Sink() = default;
    virtual void flush() { flushes++; }
    long flushes = 0;
};

NOINLINE Sink *open_sink() { return new Sink; }

#ifdef FIXED
static Sink *const sink = open_sink();  // Never destroyed.
#else
static const std::unique_ptr<Sink> sink(open_sink());
#endif

NOINLINE void flush_periodically() {
    for (;;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        sink->flush();
    }
}

int main() {
    std::thread(flush_periodically).detach();
    compute(100);
}
