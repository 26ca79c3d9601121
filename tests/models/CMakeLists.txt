effnet_test(models effnet_models effnet_optim)
