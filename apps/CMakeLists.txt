add_subdirectory(study)
add_subdirectory(cli)
