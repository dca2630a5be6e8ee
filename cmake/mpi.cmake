# Finds Open MPI and MPICH, and sets:
#   lockstep_mpis        those of "openmpi" and "mpich" that are installed
#   lockstep_mpi_<name>  a target to compile and link with
#
# CMake's own FindMPI finds one MPI, and Debian installs both side by side. Each is asked through its
# compiler wrapper, which is also what a cluster's `module load` puts on the path.

set(lockstep_mpis "")
if(NOT LOCKSTEP_MPI OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Only Open MPI's wrapper knows --showme, and only MPICH's knows -compile-info.
set(openmpi_question --showme)
set(mpich_question -compile-info)

foreach(mpi openmpi mpich)
  string(TOUPPER ${mpi} name)
  find_program(${name}_MPICC NAMES mpicc.${mpi} mpicc)
  if(NOT ${name}_MPICC)
    continue()
  endif()
  execute_process(COMMAND ${${name}_MPICC} ${${mpi}_question} OUTPUT_QUIET ERROR_QUIET
                  RESULT_VARIABLE failed)
  execute_process(COMMAND ${${name}_MPICC} -show OUTPUT_VARIABLE command ERROR_QUIET)
  separate_arguments(words NATIVE_COMMAND "${command}")
  set(includes ${words})
  list(FILTER includes INCLUDE REGEX "^-I")
  list(TRANSFORM includes REPLACE "^-I" "")
  list(FILTER words INCLUDE REGEX "^-(L|l|Wl,-rpath,)")
  find_path(${name}_INCLUDE_DIR mpi.h PATHS ${includes} NO_DEFAULT_PATH)
  if(failed OR NOT ${name}_INCLUDE_DIR)
    # So that an MPI that is installed later is found.
    unset(${name}_MPICC CACHE)
    unset(${name}_INCLUDE_DIR CACHE)
    continue()
  endif()
  add_library(lockstep_mpi_${mpi} INTERFACE)
  target_include_directories(lockstep_mpi_${mpi} SYSTEM INTERFACE ${includes})
  target_link_libraries(lockstep_mpi_${mpi} INTERFACE ${words})
  list(APPEND lockstep_mpis ${mpi})
endforeach()

if(LOCKSTEP_MPI STREQUAL "REQUIRED" AND NOT "openmpi" IN_LIST lockstep_mpis)
  message(FATAL_ERROR "LOCKSTEP_MPI is REQUIRED, but Open MPI's mpicc and mpi.h were not found")
endif()
