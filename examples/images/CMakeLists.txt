find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

# All that needs no libtorch. The tests and the benchmark use it too.
add_library(images_data STATIC batch.cc decode.cc test_set.cc transforms.cc)
convoy_configure_target(images_data)
target_link_libraries(images_data PUBLIC convoy::webdataset PRIVATE JPEG::JPEG PNG::PNG)

if(CONVOY_WITH_TORCH)
  convoy_add_program(convoy-images
    SOURCES flags.cc main.cc
    LIBRARIES convoy::torch images_data convoy_program)
endif()
