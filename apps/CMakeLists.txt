add_subdirectory(study)
add_subdirectory(bench)
add_subdirectory(cli)
