add_subdirectory(checkpoint)

if(TARGET convoy-mnist)
  add_subdirectory(input)
  add_subdirectory(step_time)
endif()
add_subdirectory(hooks)
