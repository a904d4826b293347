# For CMAKE_PROJECT_INCLUDE: compiles the server's own code without optimisation, many files at a time.
# ggml and libllama keep their flags, so ccache has their objects from the base without tools.
function(compile_quickly)
    foreach (target llama-common mtmd server-context llama-server-impl cpp-httplib)
        target_compile_options(${target} PRIVATE -O0 -w)
        set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endforeach()
    file(GLOB together tools/mtmd/*.cpp)
    # These refuse to see the private headers.
    list(FILTER together EXCLUDE REGEX "mtmd-helper[^/]*$")
    set_source_files_properties(${together} TARGET_DIRECTORY mtmd PROPERTIES SKIP_UNITY_BUILD_INCLUSION OFF)
    # Their private names and specializations clash with those of other files.
    file(GLOB apart common/chat-tts-norm.cpp common/json.cpp common/json-schema.cpp common/jinja/*.cpp)
    set_source_files_properties(${apart} TARGET_DIRECTORY llama-common PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

if (PROJECT_IS_TOP_LEVEL)
    cmake_language(DEFER CALL compile_quickly)
endif()
