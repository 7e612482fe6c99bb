// Bug: this file is linked into both the program and libdevice.so. Both bind to the program's
// address_map, and each registers a destructor for it.
#include <vector>

#ifdef FIXED
inline  // Guarded, so that only one module constructs and destroys it.
#endif
std::vector<long> address_map;

void map_address(long address) { address_map.push_back(address); }
