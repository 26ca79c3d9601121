effnet_test(bench effnet_bench_jobs)

if(EFFNET_BENCHMARKS)
  add_test(NAME "bench: Google Benchmark runs the cases" COMMAND kernels_bench --benchmark_filter=/all --batch-size=3
           --block=size=6,in=8 --seconds=0.0001 --warm)
  set_tests_properties("bench: Google Benchmark runs the cases" PROPERTIES
                       PASS_REGULAR_EXPRESSION "train3/all/depthwise_backward.*roof=" FAIL_REGULAR_EXPRESSION "ERROR")
endif()
