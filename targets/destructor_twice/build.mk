$(DIR)/libdevice.so: destructor_twice/address_map.cpp
$(DIR)/main: destructor_twice/address_map.cpp $(DIR)/libdevice.so
