add_executable(regression regression.c)
target_link_libraries(regression PRIVATE lockstep::lockstep)

add_executable(custom_op custom_op.c)
target_link_libraries(custom_op PRIVATE lockstep::lockstep m)

foreach(mpi ${lockstep_mpis})
  add_executable(with_${mpi} with_mpi.c)
  target_link_libraries(with_${mpi} PRIVATE lockstep::comm lockstep_mpi_${mpi})
endforeach()
