effnet_test(layers effnet_layers)
