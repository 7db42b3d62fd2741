# The C library, and on request its Java binding. The Python extension is built from the same sources.
cmake_minimum_required(VERSION 3.18)

file(STRINGS ../pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(anyshape VERSION ${version} LANGUAGES C)

option(ANYSHAPE_JAVA "Build the JNI library and, except on Android, anyshape.jar" OFF)
option(ANYSHAPE_PORTABLE "On Linux, use only what POSIX offers, as on macOS" OFF)

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "anyshape is written in GNU C: build it with clang or gcc, not ${CMAKE_C_COMPILER_ID}")
endif()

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

# Workers outlive every model, so the code that they run must never be unloaded. On Windows it pins itself.
function(anyshape_link_shared target)
  if(NOT WIN32 AND NOT APPLE)
    target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  endif()
  if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU) # or it would need a DLL of gcc's beside it
    target_link_options(${target} PRIVATE -static-libgcc)
  endif()
  # Devices may have pages of 16 KiB, and NDKs before r28 align for 4.
  if(ANDROID)
    target_link_options(${target} PRIVATE LINKER:-z,max-page-size=16384 LINKER:-z,common-page-size=16384)
  endif()
endfunction()

foreach(kind static shared)
  string(TOUPPER ${kind} keyword)
  add_library(anyshape_${kind} ${keyword} ${sources})
  add_library(anyshape::${kind} ALIAS anyshape_${kind})
  set_target_properties(anyshape_${kind} PROPERTIES OUTPUT_NAME anyshape EXPORT_NAME ${kind} C_STANDARD 11
                                                    C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(anyshape_${kind} PRIVATE _GNU_SOURCE $<$<BOOL:${ANYSHAPE_PORTABLE}>:ASH_PORTABLE>)
  target_include_directories(anyshape_${kind} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>
                                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  if(NOT WIN32)
    target_link_libraries(anyshape_${kind} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  endif()
endforeach()
set_target_properties(anyshape_shared PROPERTIES SOVERSION 1)
anyshape_link_shared(anyshape_shared)
if(WIN32)
  target_compile_definitions(anyshape_shared PRIVATE "ASH_API=__declspec(dllexport)")
endif()
if(WIN32 AND NOT MINGW) # where the DLL's import library would have the same name
  set_target_properties(anyshape_static PROPERTIES OUTPUT_NAME anyshape_static)
endif()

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
