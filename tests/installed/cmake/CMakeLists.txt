# A user's project. cmake.sh copies it out of the tree, beside the examples.
cmake_minimum_required(VERSION 4.4)
project(consumer C)
set(CMAKE_C_STANDARD 23)

find_package(packhash 0.1 REQUIRED COMPONENTS core libevent OPTIONAL_COMPONENTS libev libuv)
# A second call, as a dependency of the project would make.
find_package(packhash ${REQUIRED_VERSION} REQUIRED ${REQUIRED_COMPONENT})

foreach(loop libevent libev libuv)
  if(packhash_${loop}_FOUND)
    add_executable(${loop} ${loop}.c)
    target_link_libraries(${loop} PRIVATE packhash::${loop})
  endif()
endforeach()

add_executable(core core.c)
target_link_libraries(core PRIVATE packhash::core)
