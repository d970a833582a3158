# The code of docs/hooks.md. tests/hooks builds and runs good_steps_test.cc.
convoy_add_program(convoy-hooks-tour SOURCES tour.cc LIBRARIES convoy::convoy)
