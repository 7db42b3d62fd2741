# Defines anyshape::static and anyshape::shared.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/anyshape-targets.cmake)
