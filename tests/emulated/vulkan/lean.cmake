# For CMAKE_PROJECT_INCLUDE: the Vulkan backend's host code without optimisation, which takes minutes there.
function(compile_quickly)
    target_compile_options(ggml-vulkan PRIVATE -O0)
endfunction()

if (PROJECT_IS_TOP_LEVEL)
    cmake_language(DEFER CALL compile_quickly)
endif()
