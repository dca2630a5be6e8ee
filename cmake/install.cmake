include(CMakePackageConfigHelpers)

set(libraries lockstep_comm)
if(NOT LOCKSTEP_COMM_ONLY)
  list(APPEND libraries lockstep)
  install(TARGETS lockstep_cli EXPORT lockstep)
endif()

set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH include_from_pkgconfig
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library ${libraries})
  install(TARGETS ${library} ${library}_static EXPORT lockstep)
  set(private_libs -pthread)
  if(library STREQUAL "lockstep")
    list(PREPEND private_libs ${lockstep_dependencies})
    list(TRANSFORM private_libs REPLACE "^m$" "-lm")
  endif()
  list(JOIN private_libs " " private_libs)
  configure_file(cmake/lockstep.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${pkgconfig_dir})
endforeach()

foreach(mpi ${lockstep_mpis})
  install(TARGETS lockstep_${mpi} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endforeach()

install(DIRECTORY include/lockstep TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${package_dir})
