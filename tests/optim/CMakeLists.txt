effnet_test(optim effnet_optim)
