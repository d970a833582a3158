# The settings that every target of the project shares.
function(convoy_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    POSITION_INDEPENDENT_CODE ON
    COMPILE_WARNING_AS_ERROR ${CONVOY_WARNINGS_AS_ERRORS})
  # Private headers are included by their path from the root.
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Options structs are filled by designated initializers, which leave fields out on purpose.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
    -Wno-missing-field-initializers)
  # When it optimizes, GCC 12 sees an overlap in `"text" + std::string` (its bug 105329).
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
  endif()
  if(CMAKE_UNITY_BUILD)
    set(launcher ${PROJECT_SOURCE_DIR}/cmake/compile-batch.sh ${CMAKE_LINKER}
      ${CMAKE_CXX_COMPILER_LAUNCHER})
    set_target_properties(${target} PROPERTIES
      UNITY_BUILD_BATCH_SIZE 16
      CXX_COMPILER_LAUNCHER "${launcher}")
    # GCC takes a source file that is included for a header.
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
  endif()
  if(CONVOY_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${CONVOY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # A program shares inline code with the library, so a sanitizer must see both.
    target_compile_options(${target} INTERFACE $<INSTALL_INTERFACE:-fsanitize=${CONVOY_SANITIZE}>)
    target_link_options(${target} PUBLIC -fsanitize=${CONVOY_SANITIZE})
    if(CMAKE_UNITY_BUILD)
      convoy_use_precompiled_headers(${target})
    endif()
  endif()
endfunction()

# Has a target of the calling folder installed. A library joins the CMake package, and so do the
# project's other libraries that it links to, such as protoc's code.
function(convoy_install_target target)
  get_target_property(type ${target} TYPE)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  get_property(installed GLOBAL PROPERTY CONVOY_INSTALLED_TARGETS)
  if(NOT CONVOY_INSTALL OR target IN_LIST installed OR folder MATCHES "^(benchmarks|tests)(/|$)")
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
    # When the folder is done, since it may add links later.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL convoy_install_links ${target})")
  endif()
  set_property(GLOBAL APPEND PROPERTY CONVOY_INSTALLED_TARGETS ${target})
  add_dependencies(convoy_installable ${target})
endfunction()

function(convoy_install_links target)
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM links REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1")
  foreach(link IN LISTS links)
    if(TARGET ${link} AND NOT link MATCHES "::")
      get_target_property(imported ${link} IMPORTED)
      if(NOT imported)
        convoy_install_target(${link})
      endif()
    endif()
  endforeach()
endfunction()

# convoy_add_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
# Makes convoy::NAME, whose public headers are in the calling folder's include/, and installs it.
function(convoy_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(convoy_${name} STATIC ${arg_SOURCES})
  add_library(convoy::${name} ALIAS convoy_${name})
  convoy_configure_target(convoy_${name})
  target_include_directories(convoy_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(convoy_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})

  set_target_properties(convoy_${name} PROPERTIES EXPORT_NAME ${name})
  convoy_install_target(convoy_${name})
  get_property(installed GLOBAL PROPERTY CONVOY_INSTALLED_TARGETS)
  if(convoy_${name} IN_LIST installed AND IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/include)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()

# convoy_add_program(NAME SOURCES ... LIBRARIES ...) makes bin/NAME in the build folder, and
# installs it unless it is a benchmark.
function(convoy_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  convoy_configure_target(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  convoy_install_target(${name})
endfunction()

# convoy_add_protos(FOLDER NAME...) makes convoy_FOLDER_protos of the calling folder's NAME.proto
# files. A target of its own, so that protoc's code is exempt from the project's warnings.
function(convoy_add_protos folder)
  set(target convoy_${folder}_protos)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  add_library(${target} STATIC)
  foreach(name IN LISTS ARGN)
    set(stem ${generated}/${folder}/${name})
    add_custom_command(
      OUTPUT ${stem}.pb.cc ${stem}.pb.h
      COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=generated
              ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
      DEPENDS ${name}.proto
      VERBATIM)
    target_sources(${target} PRIVATE ${stem}.pb.cc)
  endforeach()
  convoy_configure_target(${target})
  target_compile_options(${target} PRIVATE -w)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)  # Its files use the same names.
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()
