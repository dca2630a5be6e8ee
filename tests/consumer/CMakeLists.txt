# A user's project: it finds an installed Lockstep, or fetches it if LOCKSTEP_URL is set.
cmake_minimum_required(VERSION 3.21)
project(consumer C)

if(LOCKSTEP_URL)
  include(FetchContent)
  FetchContent_Declare(lockstep GIT_REPOSITORY ${LOCKSTEP_URL} GIT_TAG main)
  FetchContent_MakeAvailable(lockstep)
else()
  find_package(lockstep 0.1 REQUIRED)
endif()

add_executable(shared regression.c)
target_link_libraries(shared PRIVATE lockstep::lockstep)
add_executable(static regression.c)
target_link_libraries(static PRIVATE lockstep::lockstep_static)
