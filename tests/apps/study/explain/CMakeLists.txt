effnet_test(explain effnet_explain)
