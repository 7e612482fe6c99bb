sys_path_insert: $(DIR)/vendor/units.py
