// Bug: the loop appends to the vector it iterates over, and goes on through the freed storage.
#include <vector>

#include "specimen.h"

struct Task {
    long cost;
    bool has_follow_up;
};

NOINLINE void add_follow_up(std::vector<Task> &tasks) { tasks.push_back({1, false}); }

NOINLINE long total_cost(std::vector<Task> &tasks) {
    long total = 0;
#ifdef FIXED
    for (const Task &task : std::vector<Task>(tasks)) {
#else
    for (const Task &task : tasks) {
#endif
        total += task.cost;
        if (task.has_follow_up) add_follow_up(tasks);
    }
    return total;
}

int main() {
    std::vector<Task> tasks = {{10, false}, {20, true}, {30, false}, {40, false}};
    long total = total_cost(tasks);
    assert(total == 100 && tasks.size() == 5);
}
