add_library(anyshape_jni SHARED jni.c)
set_target_properties(anyshape_jni PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_link_libraries(anyshape_jni PRIVATE anyshape::static)
anyshape_link_shared(anyshape_jni)
if(NOT WIN32 AND NOT APPLE)
  target_link_options(anyshape_jni PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS anyshape_jni)

# On Android, the NDK has jni.h and Gradle compiles the Java sources.
if(NOT ANDROID)
  find_package(Java 1.9 REQUIRED COMPONENTS Development)
  # FindJNI would also insist on AWT, which a headless JDK lacks.
  get_filename_component(javac ${Java_JAVAC_EXECUTABLE} REALPATH)
  get_filename_component(jdk ${javac}/../.. ABSOLUTE)
  target_include_directories(anyshape_jni PRIVATE ${jdk}/include ${jdk}/include/linux ${jdk}/include/darwin
                                                  ${jdk}/include/win32)

  include(UseJava)
  set(CMAKE_JAVA_COMPILE_FLAGS --release 8 -Xlint:all,-options)
  file(GLOB java_sources CONFIGURE_DEPENDS anyshape/*.java)
  add_jar(anyshape_jar ${java_sources} OUTPUT_NAME anyshape)
  install_jar(anyshape_jar DESTINATION ${CMAKE_INSTALL_DATADIR}/java)
endif()
