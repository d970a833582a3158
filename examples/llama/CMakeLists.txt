if(Torch_VERSION VERSION_GREATER_EQUAL 2.2)
  convoy_add_program(convoy-llama
    SOURCES config.cc data.cc flags.cc main.cc tokens.cc
    LIBRARIES convoy::torch convoy_program nlohmann_json::nlohmann_json)
else()
  message(STATUS "convoy-llama is left out. It takes the fused attention of libtorch 2.2 or later, "
    "and this is ${Torch_VERSION}.")
endif()
