effnet_test(models effnet_models effnet_optim)
effnet_add_subfolders()
