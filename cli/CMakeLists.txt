file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(lockstep_cli ${sources})
add_executable(lockstep::cli ALIAS lockstep_cli)

# The shared library, so that the command can reach nothing but the public API.
target_link_libraries(lockstep_cli PRIVATE lockstep::lockstep m)

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(lockstep_cli PROPERTIES
  OUTPUT_NAME lockstep EXPORT_NAME cli RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  INSTALL_RPATH "$ORIGIN/${lib_from_bin}")
