$(DIR)/%.libs/libsolver.so.1: library_clash/solver.c
	@mkdir -p $(@D)
	$(CC) $(LIBRARY) -DBUNDLED_BY_$* $(NATIVE)

$(DIR)/routing.abi3.so: $(DIR)/routing.libs/libsolver.so.1
$(DIR)/routing.abi3.so: private LIBS := $(DIR)/routing.libs/libsolver.so.1 -Wl,-rpath,'$$ORIGIN/routing.libs'
$(DIR)/planner.abi3.so: $(DIR)/planner.libs/libsolver.so.1
$(DIR)/planner.abi3.so: private LIBS := $(DIR)/planner.libs/libsolver.so.1 -Wl,-rpath,'$$ORIGIN/planner.libs'
