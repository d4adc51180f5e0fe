cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

set(BUNDLE "" CACHE PATH "The folder that `tuner export --whole --format bundle` wrote")
add_subdirectory("${BUNDLE}" bundle)
find_package(OpenCL REQUIRED) # for this program's own calls; the runtime needs neither headers nor library
find_path(STB_FOLDER stb_image.h PATH_SUFFIXES stb REQUIRED) # on Debian, the package libstb-dev

add_executable(classify classify.c)
target_include_directories(classify SYSTEM PRIVATE "${STB_FOLDER}")
target_link_libraries(classify PRIVATE tuner_runtime OpenCL::OpenCL m)
