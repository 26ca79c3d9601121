effnet_test(report effnet_report)
