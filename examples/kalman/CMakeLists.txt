# cmake -B build -Dxlacore_DIR="$(xlacore --cmake-dir)" && cmake --build build && build/kalman
cmake_minimum_required(VERSION 3.20)
project(kalman C)

find_package(xlacore REQUIRED)
find_package(Python REQUIRED) # One that has JAX.

set(program ${CMAKE_CURRENT_BINARY_DIR}/controller.mlir)
add_custom_command(
  OUTPUT ${program}
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/controller.py > ${program}
  DEPENDS controller.py)
xlacore_add_library(controller PROGRAM ${program} CPU native)

add_executable(kalman main.c)
target_link_libraries(kalman controller m)
