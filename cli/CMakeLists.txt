# The parts that tests link too.
set(text_sources flags.c safe_writer.c spelling.c terminal.c)
add_library(lockstep_cli_text OBJECT ${text_sources})
target_include_directories(lockstep_cli_text PUBLIC . ${PROJECT_SOURCE_DIR}/include)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources ${text_sources})
add_executable(lockstep_cli ${sources})
add_executable(lockstep::cli ALIAS lockstep_cli)

# The shared library, so that the command can reach nothing but the public API.
target_link_libraries(lockstep_cli PRIVATE lockstep_cli_text lockstep::lockstep m)

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(lockstep_cli PROPERTIES
  OUTPUT_NAME lockstep EXPORT_NAME cli RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  INSTALL_RPATH "$ORIGIN/${lib_from_bin}")
