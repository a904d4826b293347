# For CMAKE_PROJECT_INCLUDE: the HIP backend's host side, without the template instances that the tests do not reach.
# The double compiles the device's side of a file when one of its kernels is first launched, for the card that it plays.
include(${CMAKE_CURRENT_LIST_DIR}/../../fork/quick.cmake)

function(compile_what_is_reached)
    file(GLOB others ggml/src/ggml-cuda/template-instances/*.cu)
    list(FILTER others EXCLUDE REGEX "/mmq-instance-(q4_0|q6_k|q8_0)\\.cu$")
    set_source_files_properties(${others} TARGET_DIRECTORY ggml-hip PROPERTIES HEADER_FILE_ONLY ON)
endfunction()

if (PROJECT_IS_TOP_LEVEL)
    set(GGML_CUDA_FA OFF CACHE BOOL "")
    set(GGML_CCACHE OFF CACHE BOOL "")
    set(CMAKE_HIP_COMPILER_LAUNCHER bash ${CMAKE_CURRENT_LIST_DIR}/host-only.sh)
    cmake_language(DEFER CALL compile_what_is_reached)
endif()
