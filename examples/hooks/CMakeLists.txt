# The code of docs/hooks.md. tests/hooks builds and runs its tests.
convoy_add_program(convoy-hooks-tour SOURCES tour.cc LIBRARIES convoy::convoy)
