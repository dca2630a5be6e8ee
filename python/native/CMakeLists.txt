# The one library of the Python package: liblockstep_comm, and what ctypes needs beside it.

add_library(lockstep_python MODULE digest.c interpreter.c relay.c steps.c)
target_include_directories(lockstep_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(lockstep_python PRIVATE
  -Wl,--whole-archive lockstep_comm_static -Wl,--no-whole-archive)
# Its calls stay within it, even in a process that has also loaded liblockstep.
target_link_options(lockstep_python PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

if(SKBUILD)
  install(TARGETS lockstep_python DESTINATION lockstep)
endif()
