effnet_test(tensor effnet_tensor)
