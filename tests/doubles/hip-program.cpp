// A HIP program that knows nothing of the tracer. Each argument is a step; `plugin=FILE` runs the rest in that library,
// which is this file again.
#define __HIP_PLATFORM_AMD__ 1
#include "hip-double.h"

#include <hip/hip_runtime_api.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#ifdef _WIN32
#    include <windows.h>
#else
#    include <dlfcn.h>
#    include <unistd.h>
#endif

extern "C" hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                                               size_t, hipStream_t, void **, void **, hipEvent_t, hipEvent_t, uint32_t);

namespace {

const double_kernel mmvq = { "_Z13mul_mat_vec_qIL9ggml_type12ELi1EEvPKvPf", 29, 512, 0, 40000 };
const double_kernel gemm = { "Cijk_Alik_Bljk,\"HHS\"", 128, 32768, 16, 900000 };
const double_kernel tick = { "=tick", 4, 0, 0, -1000 };

hipStream_t stream = reinterpret_cast<hipStream_t>(0x10);

hipError_t launch(const double_kernel & kernel, unsigned threads = 32) {
    return hipLaunchKernel(&kernel, dim3(4096, 2), dim3(threads, 4), nullptr, 100, stream);
}

bool step(const char * name) {
    const auto is       = [&](const char * word) { return strncmp(name, word, strlen(word)) == 0; };
    const auto function = reinterpret_cast<hipFunction_t>(const_cast<double_kernel *>(&gemm));
    int        errors   = 0;
    if (is("each")) {
        errors |= hipMemcpyAsync(nullptr, nullptr, 1000, hipMemcpyHostToDevice, stream);
        errors |= launch(mmvq);
        errors |= hipLaunchCooperativeKernel(static_cast<const void *>(&mmvq), dim3(8), dim3(64), nullptr, 0, nullptr);
        errors |= hipModuleLaunchKernel(function, 3, 2, 1, 256, 1, 1, 0, stream, nullptr, nullptr);
        errors |= hipExtModuleLaunchKernel(function, 1000, 2, 1, 256, 1, 1, 0, stream, nullptr, nullptr, nullptr, nullptr, 0);
        errors |= hipMemcpy2DAsync(nullptr, 0, nullptr, 0, 100, 20, hipMemcpyDeviceToDevice, stream);
        errors |= hipMemsetAsync(nullptr, 0, 3000, stream);
        errors |= launch(mmvq, 4096) != hipErrorInvalidConfiguration;
    } else if (is("many=")) {
        for (int i = 0; i < atoi(name + 5); ++i) {
            errors |= launch(mmvq);
        }
    } else if (is("graph")) {
        errors |= hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed);
        errors |= launch(mmvq);
        errors |= hipStreamEndCapture(stream, nullptr);
        errors |= hipGraphLaunch(nullptr, stream);
    } else if (is("backwards")) {
        errors |= launch(tick);
    } else if (is("say")) {
        printf("graphs are %s\n", getenv("GGML_CUDA_DISABLE_GRAPHS") ? "off" : "on");
        fflush(stdout);
#ifndef _WIN32
    } else if (is("pause")) {
        usleep(700000);
    } else if (is("serve")) {
        // The signal may come before the wait begins, or go to another thread.
        static volatile sig_atomic_t stopped = 0;
        signal(SIGINT, [](int) { stopped = 1; });
        puts("listening");
        fflush(stdout);
        while (!stopped) {
            usleep(10000);
        }
#endif
    } else if (is("crash")) {
        _Exit(3);
    } else {
        errors = 1;
    }
    return !errors;
}

}  // namespace

DOUBLE_EXPORT int steps(char ** words) {
    for (; *words; ++words) {
        if (strncmp(*words, "plugin=", 7) == 0) {
#ifdef _WIN32
            void * const inner = reinterpret_cast<void *>(GetProcAddress(LoadLibraryA(*words + 7), "steps"));
#else
            void * const inner = dlsym(dlopen(*words + 7, RTLD_NOW | RTLD_LOCAL), "steps");
#endif
            return reinterpret_cast<int (*)(char **)>(inner)(words + 1);
        }
        if (!step(*words)) {
            return 7;
        }
    }
    return 0;
}

int main(int, char ** words) {
    return steps(words + 1);
}
