effnet_add_subfolders()
