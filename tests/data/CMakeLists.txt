find_package(ZLIB REQUIRED)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)
effnet_test(data effnet_data ZLIB::ZLIB PkgConfig::highway)
