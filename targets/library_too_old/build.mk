$(DIR)/%/libruntime.so.6: library_too_old/runtime.c library_too_old/%.map
	@mkdir -p $(@D)
	$(CC) $(LIBRARY) -Wl,--version-script=$(filter %.map,$^) $(NATIVE)
$(DIR)/liblegacy.so $(DIR)/libmodern.so: $(DIR)/old/libruntime.so.6 $(DIR)/new/libruntime.so.6
$(DIR)/liblegacy.so $(DIR)/libmodern.so: private LIBS = $(@D)/$(RELEASE)/libruntime.so.6 -Wl,-rpath,'$$ORIGIN/$(RELEASE)'
$(DIR)/liblegacy.so: RELEASE = $(if $(TWIN),new,old)
$(DIR)/libmodern.so: RELEASE = new
