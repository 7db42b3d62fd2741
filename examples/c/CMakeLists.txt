cmake_minimum_required(VERSION 3.18)
project(embed LANGUAGES C)

find_package(anyshape REQUIRED)
add_executable(embed embed.c wordpiece.c)
target_link_libraries(embed PRIVATE anyshape::static)
