find_package(ZLIB REQUIRED)
effnet_test(data effnet_data ZLIB::ZLIB)
