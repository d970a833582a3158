convoy_add_library(checkpoint
  SOURCES
    safetensors.cc
  PUBLIC
    convoy::core
  PRIVATE
    nlohmann_json::nlohmann_json
)
