# wick::image, the only part of wick that needs libjpeg and libpng.

if(WICK_IMAGE STREQUAL "AUTO")
  find_package(JPEG)
  find_package(PNG 1.6.32)
  if(NOT JPEG_FOUND OR NOT PNG_FOUND)
    message(STATUS "wick::image is left out; it needs libjpeg-turbo and libpng (libjpeg-dev and libpng-dev)")
    return()
  endif()
elseif(WICK_IMAGE)
  find_package(JPEG REQUIRED)
  find_package(PNG 1.6.32 REQUIRED)
else()
  return()
endif()

# The tests link these objects beside the library's own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(wick_image_objects OBJECT ${sources})
wick_set_options(wick_image_objects)
target_link_libraries(wick_image_objects PUBLIC JPEG::JPEG PNG::PNG)

add_library(wick_image $<TARGET_OBJECTS:wick_image_objects>)
add_library(wick::image ALIAS wick_image)
wick_set_library_options(wick_image)
target_link_libraries(wick_image PUBLIC wick::wick PRIVATE JPEG::JPEG PNG::PNG)
if(BUILD_SHARED_LIBS)
  # A shared wick hides these.
  target_sources(wick_image PRIVATE "$<FILTER:$<TARGET_OBJECTS:wick_objects>,INCLUDE,/io/(file|foreign)[.]cpp>")
endif()
