$(DIR)/main: private FLAGS := -fno-builtin
