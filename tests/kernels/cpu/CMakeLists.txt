effnet_test(cpu effnet_kernel_cases effnet_cpu)
