add_executable(regression regression.c)
target_link_libraries(regression PRIVATE lockstep::lockstep)
