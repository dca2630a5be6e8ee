# Flags for everything in this project. They do not reach a project that includes it.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla
                    -Wstrict-prototypes -Wmissing-prototypes)

# Compilers differ in when they fuse a multiplication with an addition, and that changes the bits.
# Kernels ask for it by name.
add_compile_options(-ffp-contract=off -fno-math-errno)

# The library's calls to its own public functions are direct, and may be inlined. On small tensors
# such calls are most of an op's time.
add_compile_options(-fno-semantic-interposition -fno-plt)

# Messages are cut to fit their buffers on purpose, and options leave fields at zero on purpose.
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-format-truncation> -Wno-missing-field-initializers)

# A project that fetches this one and names no build type still wants fast kernels.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O3)
endif()

if(LOCKSTEP_WERROR)
  add_compile_options(-Werror)
endif()

if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()
