# Found by `find_package(xlacore)`, given -Dxlacore_DIR="$(xlacore --cmake-dir)".
#
#   xlacore_add_library(<name> PROGRAM <file> [SHARED] [SHAPES <shape>...]
#                       [TRIPLE <triple>] [CPU <cpu>] [FEATURES <features>])
#
# Adds a static or shared library with the entry point <name>. What links it can include "<name>.h".
# The other keywords are the options of `xlacore compile`.

# In an installed package, this file is in <prefix>/lib/python3.N/site-packages/xlacore/cmake.
find_program(XLACORE_EXECUTABLE xlacore HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin" NO_CMAKE_FIND_ROOT_PATH)
if(NOT XLACORE_EXECUTABLE)
  set(xlacore_FOUND FALSE)
  set(xlacore_NOT_FOUND_MESSAGE "The xlacore command is not on the PATH: set XLACORE_EXECUTABLE.")
  return()
endif()

function(xlacore_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 given "SHARED" "PROGRAM;TRIPLE;CPU;FEATURES" "SHAPES")
  if(NOT given_PROGRAM OR given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "xlacore_add_library takes a name, PROGRAM, and SHARED, SHAPES, TRIPLE, CPU or FEATURES")
  endif()
  if(CMAKE_CROSSCOMPILING AND NOT given_TRIPLE)
    message(FATAL_ERROR "xlacore_add_library(${name}) needs a TRIPLE when cross-compiling")
  endif()
  get_filename_component(program "${given_PROGRAM}" ABSOLUTE)
  set(options "")
  foreach(shape IN LISTS given_SHAPES)
    list(APPEND options "--shape=${shape}")
  endforeach()
  foreach(keyword IN ITEMS TRIPLE CPU FEATURES)
    if(given_${keyword})
      string(TOLOWER ${keyword} option)
      list(APPEND options "--${option}=${given_${keyword}}")
    endif()
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/xlacore_${name}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND "${XLACORE_EXECUTABLE}" compile "${program}" -o "${folder}/${name}.o" ${options}
    DEPENDS "${program}"
    COMMENT "Compiling ${name} with xlacore"
    VERBATIM)

  set(kind STATIC)
  if(given_SHARED)
    set(kind SHARED)
  endif()
  add_library(${name} ${kind} "${folder}/${name}.o" "${folder}/${name}.h")
  # The library has no source to tell a language by, and any linker will do.
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if("C" IN_LIST languages)
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  else()
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
  target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${folder}>")
endfunction()
