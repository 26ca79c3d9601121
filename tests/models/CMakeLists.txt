effnet_test(models effnet_models)
