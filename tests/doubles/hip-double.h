// What the double of the HIP runtime takes a kernel's address to point at.
#pragma once

#ifdef _WIN32
#    define DOUBLE_EXPORT extern "C" __declspec(dllexport)
#else
#    define DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))
#endif

struct double_kernel {
    const char * name;
    int          registers, shared_bytes, scratch_bytes;
    // How far a launch moves the device's clock.
    long nanoseconds;
};
