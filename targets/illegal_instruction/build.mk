$(DIR)/main: $(DIR)/libsimd.so
