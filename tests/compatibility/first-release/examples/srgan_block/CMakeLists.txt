cmake_minimum_required(VERSION 3.10)
project(srgan_block LANGUAGES C CXX)

set(BUNDLE "" CACHE PATH "The folder that `tuner export --format bundle` wrote")
add_subdirectory("${BUNDLE}" bundle)
find_package(OpenCL REQUIRED) # for this program's own calls; the runtime needs neither headers nor library

add_executable(srgan_block main.cpp)
target_compile_features(srgan_block PRIVATE cxx_std_11)
target_link_libraries(srgan_block PRIVATE tuner_runtime OpenCL::OpenCL)
