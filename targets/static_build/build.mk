$(DIR)/main: private FLAGS := -static
