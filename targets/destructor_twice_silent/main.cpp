// Bug: address_map is destroyed twice at exit (see address_map.cpp). glibc misses the double free:
// the tcache bin is full, and another block reaches the fastbin between the two.
#include <list>
#include <vector>

void map_address(long address);
void open_device();

// Constructed before the program's address_map, so destroyed between its two destructors.
__attribute__((init_priority(1000))) std::vector<long> queues;

int main() {
    open_device();
    map_address(0x2000);
    queues.push_back(1);
    std::list<long> commands(12);
}
