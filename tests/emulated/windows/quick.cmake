# For CMAKE_PROJECT_INCLUDE: compiles quickly, and makes stock's matmul so slow that any right kernel beats it.
set(TESTS ${CMAKE_CURRENT_LIST_DIR}/../..)

function(alter_targets)
    # The one program that does without llama.cpp's common library, which takes longer to build than all the rest.
    add_executable(llama-simple examples/simple/simple.cpp)
    target_link_libraries(llama-simple PRIVATE llama)

    target_sources(ggml-cpu PRIVATE ${TESTS}/faulty/slow-stock.cpp)
    set_source_files_properties(ggml/src/ggml-cpu/ggml-cpu.c ${TESTS}/faulty/slow-stock.cpp TARGET_DIRECTORY ggml-cpu
        PROPERTIES COMPILE_DEFINITIONS ggml_compute_forward_mul_mat_tiled=slow_stock)
endfunction()

include(${TESTS}/fork/quick.cmake)
if (PROJECT_IS_TOP_LEVEL)
    # Without optimisation, an object has more sections than the usual format can hold.
    string(APPEND CMAKE_CXX_FLAGS_RELEASE " -Wa,-mbig-obj")
    cmake_language(DEFER CALL alter_targets)
endif()
