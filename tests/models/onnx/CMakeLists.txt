# ONNX's own checker and shape inference judge the files.
find_package(Protobuf QUIET)
if(EFFNET_ONNX AND Protobuf_FOUND AND ONNX_DIR)
  find_package(ONNX REQUIRED CONFIG)
  effnet_test(onnx effnet_onnx onnx)
  target_compile_options(onnx_test PRIVATE -O0)
endif()
