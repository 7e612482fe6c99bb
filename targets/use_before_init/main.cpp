// Bug: a metric is registered before its unit is set, so a report in between follows a null pointer.
#include <cstdio>
#include <mutex>
#include <thread>

#include "specimen.h"

struct Metric {
    const char *unit = nullptr;
    long value = 0;
};

static std::mutex registry_lock;
static Metric *registered;

static void publish(Metric &metric) {
    std::lock_guard<std::mutex> lock(registry_lock);
    registered = &metric;
}

NOINLINE void report() {
    std::lock_guard<std::mutex> lock(registry_lock);
    if (registered) std::printf("%ld %c\n", registered->value, registered->unit[0]);
}

int main() {
    Metric latency;
    std::thread worker([&] {
#ifdef FIXED
        latency.unit = "s";
        publish(latency);
#else
        publish(latency);
        latency.unit = "s";
#endif
    });
    compute(1000);
    report();
    worker.join();
}
