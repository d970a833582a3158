# For users' tests of their hooks, and for convoy's own. It works with any test framework.
convoy_add_library(testing
  SOURCES hook_tester.cc ranks.cc
  PUBLIC convoy::hooks)
