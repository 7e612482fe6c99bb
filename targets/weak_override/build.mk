$(DIR)/main: $(DIR)/libevents.so
