$(DIR)/main: private FLAGS := -fsanitize=address
