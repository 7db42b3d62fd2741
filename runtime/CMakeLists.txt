# The C library, and on request its Java binding. The Python extension is built from the same sources.
cmake_minimum_required(VERSION 3.18)

file(STRINGS ../pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(anyshape VERSION ${version} LANGUAGES C)

option(ANYSHAPE_JAVA "Build the JNI library and, except on Android, anyshape.jar" OFF)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
find_package(Threads REQUIRED)

get_filename_component(sources_folder ../src/anyshape/_runtime/native ABSOLUTE)
file(GLOB sources CONFIGURE_DEPENDS ${sources_folder}/*.c)
# A folder of its own keeps the private headers off the include path of whoever uses add_subdirectory.
configure_file(${sources_folder}/anyshape.h include/anyshape.h COPYONLY)

add_library(anyshape_objects OBJECT ${sources})
target_compile_definitions(anyshape_objects PRIVATE _GNU_SOURCE)
set_target_properties(anyshape_objects PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)

foreach(kind static shared)
  string(TOUPPER ${kind} keyword)
  add_library(anyshape_${kind} ${keyword} $<TARGET_OBJECTS:anyshape_objects>)
  add_library(anyshape::${kind} ALIAS anyshape_${kind})
  set_target_properties(anyshape_${kind} PROPERTIES OUTPUT_NAME anyshape EXPORT_NAME ${kind})
  target_include_directories(anyshape_${kind} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>
                                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(anyshape_${kind} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(anyshape_shared PROPERTIES SOVERSION 1)
# Workers outlive every model, so the code that they run must never be unloaded.
target_link_options(anyshape_shared PRIVATE LINKER:-z,nodelete)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/anyshape)
write_basic_package_version_file(anyshape-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS anyshape_static anyshape_shared EXPORT anyshape-targets)
install(EXPORT anyshape-targets NAMESPACE anyshape:: DESTINATION ${package_folder})
install(FILES anyshape-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/anyshape-config-version.cmake
        DESTINATION ${package_folder})
install(FILES ${sources_folder}/anyshape.h TYPE INCLUDE)

if(ANYSHAPE_JAVA)
  add_subdirectory(java)
endif()
