effnet_test(study effnet_study)
effnet_add_subfolders()
