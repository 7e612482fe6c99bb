// Bug: see address_map.cpp.
void map_address(long address);

void open_device() { map_address(0x1000); }
