cmake_minimum_required(VERSION 3.20)
project(xlacore LANGUAGES C)

set(XLACORE_SANITIZE "" CACHE STRING "A sanitizer to build the extensions with: address or thread")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" is_x86_64) # The compiler's target, which need not be this machine.
set(XLACORE_CYTHON_PYTHON "${Python_EXECUTABLE}" CACHE FILEPATH "The Python that runs Cython, if the target's is emulated")

set(sources ${CMAKE_CURRENT_SOURCE_DIR}/src/xlacore/_ext)

# The module has the name, in the package where its source lies.
function(add_extension name source)
  cmake_path(SET package NORMALIZE xlacore/_ext/${source}/..)
  string(REPLACE / . prefix ${package})
  file(GLOB declarations CONFIGURE_DEPENDS ${sources}/*.pxd ${CMAKE_CURRENT_SOURCE_DIR}/src/${package}*.pxd)
  add_custom_command(
    OUTPUT ${name}.c
    COMMAND ${XLACORE_CYTHON_PYTHON} -m cython -3 -I ${CMAKE_CURRENT_SOURCE_DIR}/src
            -X boundscheck=False,wraparound=False,cdivision=True,auto_pickle=False
            --module-name ${prefix}${name} ${sources}/${source}.pyx -o ${name}.c
    DEPENDS ${sources}/${source}.pyx ${declarations}
    VERBATIM)
  python_add_library(${name} MODULE ${name}.c WITH_SOABI)
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE ${sources})
  target_compile_definitions(${name} PRIVATE NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION
                                             NPY_TARGET_VERSION=NPY_2_0_API_VERSION)
  # GCC 14 and Clang 16 refuse these, so older compilers must too.
  target_compile_options(${name} PRIVATE -Werror=incompatible-pointer-types -Werror=int-conversion)
  target_link_libraries(${name} PRIVATE Python::NumPy Threads::Threads)
  if(XLACORE_SANITIZE)
    target_compile_options(${name} PRIVATE -fsanitize=${XLACORE_SANITIZE} -O1 -g -fno-omit-frame-pointer)
    target_link_options(${name} PRIVATE -fsanitize=${XLACORE_SANITIZE})
  endif()
  install(TARGETS ${name} DESTINATION ${package})
endfunction()

# The loops of copies, for vectors of one width. Only those that the processor can run are imported.
function(add_kernels width)
  add_extension(kernels${width} kernels)
  target_compile_options(kernels${width} PRIVATE ${ARGN} "-DCYTHON_INLINE=inline __attribute__((always_inline))"
                         $<$<C_COMPILER_ID:GNU>:--param=max-completely-peeled-insns=4000>)
endfunction()

foreach(name IN ITEMS monitor interrupts pool memory boxes layout copying handles transfer dlpack native call library pivots
    code_generator graphs gathering traced)
  add_extension(${name} ${name})
endforeach()
foreach(name IN ITEMS table devices shapes buffers executables callbacks execution ffi_runtime ffi)
  add_extension(${name} pjrt/${name})
endforeach()
add_kernels(16)
if(is_x86_64)
  add_kernels(32 -mavx2)
  add_kernels(64 -mavx512vbmi -mavx512bw)
endif()
