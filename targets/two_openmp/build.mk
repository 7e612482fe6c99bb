$(DIR)/libblas.so: $(DIR)/libiomp5.so
$(DIR)/libtrees.so: $(DIR)/$(if $(filter $(OUT)/fixed/%,$(DIR)),libiomp5.so,libomp.so)
$(DIR)/libomp.so $(DIR)/libiomp5.so: two_openmp/runtime.c
	@mkdir -p $(@D)
	$(CC) $(LIBRARY) -DNAME='"$(@F)"' $(NATIVE)
