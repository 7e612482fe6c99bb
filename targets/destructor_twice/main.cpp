// Bug: address_map is destroyed twice at exit (see address_map.cpp).
void map_address(long address);
void open_device();

int main() {
    open_device();
    map_address(0x2000);
}
