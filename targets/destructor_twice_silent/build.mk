$(DIR)/libdevice.so: destructor_twice_silent/address_map.cpp
$(DIR)/main: destructor_twice_silent/address_map.cpp $(DIR)/libdevice.so
