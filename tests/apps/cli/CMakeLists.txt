effnet_test(cli effnet_data effnet_models nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE EFFNET_COMMAND="$<TARGET_FILE:effnet>")
add_dependencies(cli_test effnet)

get_target_property(launcher effnet_optim EFFNET_LAUNCHER)
if(launcher)
  target_compile_definitions(cli_test PRIVATE EFFNET_LAUNCHER="${launcher}")
endif()
