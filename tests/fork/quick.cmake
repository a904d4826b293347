# For CMAKE_PROJECT_INCLUDE. The fork's ggml.h differs, so ccache has no object of the default base for it. This
# compiles the C++ without optimisation, and libllama's core as one unit. The type's own routines are in C.
function(compile_quickly)
    file(GLOB core RELATIVE ${CMAKE_SOURCE_DIR} src/*.cpp)
    # It shares a private name with llama-graph.cpp.
    list(REMOVE_ITEM core src/llama-kv-cache-dsv4.cpp)
    set_source_files_properties(${core} TARGET_DIRECTORY llama PROPERTIES HEADER_FILE_ONLY ON)

    set(unit ${CMAKE_BINARY_DIR}/core.cpp)
    list(TRANSFORM core REPLACE "src/(.+)" "#include \"\\1\"\n")
    list(JOIN core "" includes)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}")
    target_sources(llama PRIVATE ${unit})
    set_source_files_properties(${unit} TARGET_DIRECTORY llama PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

if (PROJECT_IS_TOP_LEVEL)
    set(CMAKE_C_FLAGS_RELEASE "-O1 -w -DNDEBUG")
    set(CMAKE_CXX_FLAGS_RELEASE "-O0 -w -DNDEBUG")
    set(LLAMA_BUILD_COMMON OFF)
    set(LLAMA_BUILD_APP OFF)
    cmake_language(DEFER CALL compile_quickly)
endif()
