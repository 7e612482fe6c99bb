abi_mismatch: $(DIR)/tracer.so
$(DIR)/tracer.so: private LIBRARY = $(EXTENSION)
