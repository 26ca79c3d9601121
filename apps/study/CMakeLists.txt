add_subdirectory(metrics)
add_subdirectory(report)
