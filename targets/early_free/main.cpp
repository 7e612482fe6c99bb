// Bug: the worker marks the task done before it calls the task's hook, and the owner deletes a task
// as soon as it is done.
#include <mutex>
#include <thread>

#include "specimen.h"

struct Task {
    virtual ~Task() = default;
    virtual void on_finish() {}
    bool done = false;
};

static std::mutex task_lock;

static void mark_done(Task *task) {
    std::lock_guard<std::mutex> lock(task_lock);
    task->done = true;
}

NOINLINE void run_task(Task *task) {
#ifdef FIXED
    task->on_finish();
    mark_done(task);
#else
    mark_done(task);
    task->on_finish();
#endif
}

NOINLINE bool reap(Task *task) {
    std::lock_guard<std::mutex> lock(task_lock);
    if (!task->done) return false;
    delete task;
    return true;
}

int main() {
    Task *task = new Task;
    std::thread worker(run_task, task);
    compute(1000);
    bool reaped = reap(task);
    worker.join();
    if (!reaped) reap(task);
}
