add_executable(op_overhead op_overhead.c)
target_link_libraries(op_overhead PRIVATE lockstep::lockstep)
