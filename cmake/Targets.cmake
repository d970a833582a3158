# The settings that every target of the project shares.
function(convoy_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    POSITION_INDEPENDENT_CODE ON
    COMPILE_WARNING_AS_ERROR ${CONVOY_WARNINGS_AS_ERRORS})
  # Private headers, and those that protoc writes, are included by their path from the root.
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/protos)
  # Options structs are filled by designated initializers, which leave fields out on purpose.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
    -Wno-missing-field-initializers)
  # When it optimizes, GCC 12 sees an overlap in `"text" + std::string` (its bug 105329).
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
  endif()
  if(CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 32)
    # GCC takes a source file that is included for a header.
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
  endif()
  if(CONVOY_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${CONVOY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # A program shares inline code with the library, so a sanitizer must see both.
    target_compile_options(${target} INTERFACE $<INSTALL_INTERFACE:-fsanitize=${CONVOY_SANITIZE}>)
    target_link_options(${target} PUBLIC -fsanitize=${CONVOY_SANITIZE})
  endif()
  if(CMAKE_UNITY_BUILD AND PROJECT_IS_TOP_LEVEL)
    # When the folder is done, since the choice depends on what the target links to.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL convoy_use_precompiled_headers ${target})")
  endif()
endfunction()

# Has a target of the calling folder installed. A library joins the CMake package.
function(convoy_install_target target)
  get_target_property(type ${target} TYPE)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(NOT CONVOY_INSTALL OR folder MATCHES "^(benchmarks|tests)(/|$)")
    return()
  endif()
  if(type STREQUAL "EXECUTABLE")
    # The dependencies stay where they are, as in a conda environment.
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target})
  elseif(folder MATCHES "^(examples/|launch$)")
    return()
  else()
    install(TARGETS ${target} EXPORT convoy-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
  add_dependencies(convoy_installable ${target})
endfunction()

# convoy_add_library(NAME SOURCES ... [PROTOS ...] [PUBLIC libraries...] [PRIVATE libraries...])
# makes convoy::NAME, and installs it.
function(convoy_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PROTOS;PUBLIC;PRIVATE")
  add_library(convoy_${name} STATIC ${arg_SOURCES})
  add_library(convoy::${name} ALIAS convoy_${name})
  convoy_configure_target(convoy_${name})
  target_include_directories(convoy_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(convoy_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_link_libraries(convoy_${name} PRIVATE protobuf::libprotobuf)
  convoy_add_protos(convoy_${name} ${arg_PROTOS})

  set_target_properties(convoy_${name} PROPERTIES EXPORT_NAME ${name})
  convoy_install_target(convoy_${name})
endfunction()

# convoy_add_program(NAME SOURCES ... LIBRARIES ...) makes bin/NAME in the build folder, and
# installs it unless it is a benchmark.
function(convoy_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  convoy_configure_target(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(name MATCHES "^convoy-bench")
    add_dependencies(benchmarks ${name})
  endif()
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  convoy_install_target(${name})
endfunction()

# convoy_add_protos(TARGET FILE...) compiles the calling folder's .proto files into the target.
function(convoy_add_protos target)
  set(headers "")
  set(generated ${PROJECT_BINARY_DIR}/protos)
  file(MAKE_DIRECTORY ${generated})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  foreach(file IN LISTS ARGN)
    string(REGEX REPLACE "proto$" "pb" stem ${generated}/${folder}/${file})
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated}
              ${CMAKE_CURRENT_SOURCE_DIR}/${file}
      DEPENDS ${file}
      VERBATIM)
    target_sources(${target} PRIVATE ${stem}.cc)
    # protoc's code is exempt from the project's warnings.
    set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w)
    list(APPEND headers ${stem}.h)
  endforeach()
  # Without a target of its own, protoc would wait until the target's libraries are built.
  add_custom_target(${target}_protos DEPENDS ${headers})
  add_dependencies(${target} ${target}_protos)
endfunction()
