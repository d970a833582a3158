# Configures a project that fetches convoy with the manual's own lines. Building it would take as
# long as convoy does.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

find_program(git git)
if(NOT git)
  message("Skipped, since git is not on PATH.")
  return()
endif()

# A repository of the sources as they are, committed or not. The user's settings stay out of it.
set(ENV{GIT_CONFIG_GLOBAL} /dev/null)
run(${git} init --bare --initial-branch=snapshot convoy.git)
file(RELATIVE_PATH build_folder ${SOURCE_DIR} ${BUILD_DIR})
file(WRITE ${scratch}/convoy.git/info/exclude "/${build_folder}/\n")
set(snapshot ${git} --git-dir=${scratch}/convoy.git --work-tree=${SOURCE_DIR})
run(${snapshot} add --all)
run(${snapshot} -c user.name=test -c user.email=test commit --quiet --message=Snapshot)

file(READ ${SOURCE_DIR}/docs/building.md manual)
string(REGEX MATCH "include\\(FetchContent\\)[^`]*" lines "${manual}")
string(REPLACE " URL" " [[file://${scratch}/convoy.git]]" lines "${lines}")
string(REPLACE " COMMIT" " snapshot" lines "${lines}")
file(WRITE ${scratch}/fetch.cmake "${lines}")

configure(${CMAKE_CURRENT_LIST_DIR}/outer -DFETCH_LINES=${scratch}/fetch.cmake
  -DCONVOY_WITH_TORCH=${WITH_TORCH})
run(${CMAKE_COMMAND} --install build --prefix installed)
if(EXISTS ${scratch}/installed)
  message(FATAL_ERROR "The outer project installs convoy's files:\n${output}")
endif()

if(WITH_TORCH)
  foreach(side before after)
    configure(${CMAKE_CURRENT_LIST_DIR}/outer -DOWN_TORCH=${side})
  endforeach()
endif()

file(REMOVE_RECURSE ${scratch})
