convoy_add_test(monitored_test
  SOURCES coordinated_session_test.cc ranks_agree_test.cc startup_test.cc sub_groups_test.cc
          threads_test.cc traces_test.cc
  LIBRARIES convoy_test_scenario)
