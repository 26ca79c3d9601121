effnet_test(study effnet_study)
