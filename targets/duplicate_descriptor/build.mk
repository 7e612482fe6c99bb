$(DIR)/billing.abi3.so $(DIR)/shipping.abi3.so: $(DIR)/libdescriptors.so
