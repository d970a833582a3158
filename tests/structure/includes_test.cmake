# Checks the rules of docs/architecture.md on every #include, since no link between targets can:
# - A folder uses only those that come before it in the root's CMakeLists.txt.
# - Of another folder it includes only public headers, and those in that folder's internal/.
# - A header in internal/ includes no private header, and a public header only public ones.
# - The examples keep to the public headers and to program/, which itself uses only public ones.
# - libtorch stays in its adapter and in train/.
# It also checks that every header opens with a comment, and that a friend is declared in the same
# header as the class that grants it access, or else is listed here.
cmake_minimum_required(VERSION 3.25)

# These public headers keep the paths that users include, and belong to another folder than those say.
set(owner_of_convoy/session_manager/job.h job)
set(owner_of_convoy/session_manager/state.h state)
set(owner_of_convoy/hooks/sinks.h metrics)
set(owner_of_convoy/convoy.h hooks)
set(distant_friends RecoverableSession)

file(STRINGS ${ROOT}/CMakeLists.txt folders REGEX "add_subdirectory")
list(TRANSFORM folders REPLACE ".*\\(([a-z_]+).*" "\\1")
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders benchmarks tests)

# Sets `folder` to the one that has the header, and `reach` to public, internal or private.
function(classify path)
  string(REGEX MATCH "^(convoy/)?([A-Za-z0-9_]+)" ignored "${path}")
  set(folder ${CMAKE_MATCH_2})
  if(path MATCHES "^(convoy|torch|ATen|c10)/")
    set(reach public)
  elseif(path MATCHES "^[a-z_]+/internal/")
    set(reach internal)
  else()
    set(reach private)
  endif()
  if(DEFINED owner_of_${path})
    set(folder ${owner_of_${path}})
  endif()
  string(REGEX REPLACE "^(torch|ATen|c10)$" adapters folder "${folder}")
  return(PROPAGATE folder reach)
endfunction()

set(problems "")
foreach(top IN LISTS folders ITEMS include)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${top}/*.h ${ROOT}/${top}/*.c[cu])
  if(NOT files)
    message(FATAL_ERROR "${ROOT}/${top} has no sources to check.")
  endif()
  foreach(file IN LISTS files)
    string(REGEX REPLACE "^include/" "" path ${file})
    classify(${path})
    set(own_folder ${folder})
    set(own_reach ${reach})
    list(FIND folders ${own_folder} own_place)

    file(READ ${ROOT}/${file} text)
    string(REGEX MATCHALL "\n#include [\"<][A-Za-z0-9_]+/[^\">]*" includes "\n${text}")
    list(TRANSFORM includes REPLACE "\n#include ." "")
    foreach(header IN LISTS includes)
      classify(${header})
      list(FIND folders ${folder} place)
      if(place EQUAL -1)
        continue()
      elseif(place GREATER own_place)
        string(APPEND problems "${file}: ${header} belongs to a later folder.\n")
      elseif(reach STREQUAL "private" AND NOT (place EQUAL own_place AND own_reach STREQUAL "private"))
        string(APPEND problems "${file}: ${header} is private to ${folder}/.\n")
      elseif(header MATCHES "^(torch|ATen|c10)/" AND NOT own_folder MATCHES "^(adapters|train|examples)$")
        string(APPEND problems "${file}: ${header} is libtorch's, which this folder does without.\n")
      elseif(reach STREQUAL "internal" AND (own_reach STREQUAL "public"
             OR (top MATCHES "^(examples|program)$" AND NOT folder STREQUAL "program")))
        string(APPEND problems "${file}: ${header} is internal, and users have no such header.\n")
      endif()
    endforeach()

    if(file MATCHES "\\.h$" AND NOT text MATCHES "^//")
      string(APPEND problems "${file} does not open with a comment that says what it is for.\n")
    endif()
    string(REGEX MATCHALL "\n *friend class [A-Za-z:]+" friends "${text}")
    list(TRANSFORM friends REPLACE ".*[ :]" "")
    foreach(friend IN LISTS friends)
      if(NOT text MATCHES "\n *class (.*\\] )?${friend}[^;\n]*{" AND NOT friend IN_LIST distant_friends)
        string(APPEND problems "${file}: the friend ${friend} is defined in another file.\n")
      endif()
    endforeach()
  endforeach()
endforeach()
if(problems)
  message(FATAL_ERROR "${problems}")
endif()
