// Correct, but cancellation unwinds through any wrapper of pthread_cond_wait, and a sleep added to
// pthread_mutex_lock or malloc would be a new cancellation point.
#include <pthread.h>

#include <cassert>
#include <memory>
#include <mutex>

static std::mutex mutex;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static std::unique_ptr<int> result;
static bool unwound;

struct Cleanup {
    ~Cleanup() { unwound = true; }
};

static void *work_then_wait(void *) {
    std::lock_guard<std::mutex> lock(mutex);
    result = std::make_unique<int>(42);
    Cleanup cleanup;
    for (;;) pthread_cond_wait(&never, mutex.native_handle());  // The first cancellation point.
}

int main() {
    for (int round = 0; round < 3; round++) {
        result.reset();
        unwound = false;
        pthread_t worker;
        void *status;
        pthread_create(&worker, nullptr, work_then_wait, nullptr);
        pthread_cancel(worker);
        pthread_join(worker, &status);
        std::lock_guard<std::mutex> lock(mutex);
        assert(status == PTHREAD_CANCELED && unwound && result && *result == 42);
    }
}
