# For users' tests of their hooks and formats, and for convoy's own. It works with any test framework.
convoy_add_library(testing
  SOURCES format_check.cc hook_tester.cc ranks.cc
  PUBLIC convoy::hooks convoy::input)
