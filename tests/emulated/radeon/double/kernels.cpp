// Registers a program's device code, and launches what retarget.py makes of it.
#include "double.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace {

struct kernel {
    const char *     binary;
    std::string      name;
    host_kernel      host           = {};
    const uint64_t * argument_bytes = nullptr;
    unsigned         most_threads   = 0;
};

struct alignas(64) argument_line {
    char bytes[64];
};

thread_local struct {
    dim3        grid, block;
    size_t      dynamic_bytes;
    hipStream_t stream;
} configured;

auto & registered = *new std::map<const void *, kernel>;

// The code object for the card out of clang's offload bundle, or else what host-only.sh has put in the bundle's place.
std::string_view code_in(const char * binary) {
    constexpr std::string_view magic = "__CLANG_OFFLOAD_BUNDLE__";
    if (!std::string_view(binary).starts_with(magic)) {
        return binary;
    }
    const char * at   = binary + magic.size();
    const auto   next = [&] {
        uint64_t number;
        memcpy(&number, at, sizeof(number));
        return at += sizeof(number), number;
    };
    for (uint64_t left = next(); left > 0; --left) {
        const uint64_t offset = next(), bytes = next(), id_bytes = next();
        if (std::string_view(at, id_bytes).ends_with(std::string("--") + card::played().arch)) {
            return { binary + offset, bytes };
        }
        at += id_bytes;
    }
    return {};
}

std::string retargeted(const std::string & name, std::string_view code) {
    const int file = memfd_create("code", 0);
    if (write(file, code.data(), code.size()) != ssize_t(code.size())) {
        fail("the code of %s cannot be written", name.c_str());
    }
    const std::string command =
        std::string("unset LD_PRELOAD; " RETARGET " ") + card::played().arch + " " + name + " /dev/fd/" + std::to_string(file);
    FILE * const answer     = popen(command.c_str(), "r");
    char         path[4096] = {};
    if (!fread(path, 1, sizeof(path) - 1, answer) || pclose(answer) != 0) {
        fail("%s cannot be retargeted", name.c_str());
    }
    close(file);
    return path;
}

bool load(kernel & k) {
    const std::string_view code = code_in(k.binary);
    if (code.empty()) {
        return false;
    }
    // A kernel's library looks for the instructions here. One that is missing ends the process only if it is reached.
    Dl_info own;
    dladdr(reinterpret_cast<void *>(&fail), &own);
    dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    void * const library = dlopen(retargeted(k.name, code).c_str(), RTLD_LAZY);
    if (!library) {
        fail("%s", dlerror());
    }
    char ** const lds = static_cast<char **>(dlsym(library, "static_lds"));
    k.host            = { reinterpret_cast<void (*)(void **)>(dlsym(library, "entry")), lds[0], lds[1] };
    k.argument_bytes  = static_cast<const uint64_t *>(dlsym(library, "argument_bytes"));
    k.most_threads    = *static_cast<const unsigned *>(dlsym(library, "most_threads"));
    return true;
}

}  // namespace

extern "C" {

// The wrapper has a magic number and a version, and then the binary's address.
const void * __hipRegisterFatBinary(const char * const * wrapper) { return wrapper[1]; }

void __hipUnregisterFatBinary(void *) {}

void __hipRegisterVar() {}

void __hipRegisterFunction(const char * binary, const void * handle, char *, const char * name) { registered[handle] = { binary, name }; }

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t dynamic_bytes, hipStream_t stream) {
    return configured = { grid, block, dynamic_bytes, stream }, hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3 * grid, dim3 * block, size_t * dynamic_bytes, hipStream_t * stream) {
    *grid = configured.grid, *block = configured.block, *dynamic_bytes = configured.dynamic_bytes, *stream = configured.stream;
    return hipSuccess;
}
}

const char * hipKernelNameRefByPtr(const void * handle, hipStream_t) { return registered.at(handle).name.c_str(); }

hipError_t hipFuncGetAttributes(hipFuncAttributes *, const void *) { return hipErrorInvalidValue; }

hipError_t hipFuncSetAttribute(const void *, hipFuncAttribute, int) { return hipSuccess; }

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int * blocks, const void *, int, size_t) { return *blocks = 2, hipSuccess; }

hipError_t hipLaunchKernel(const void * handle, dim3 grid, dim3 block, void ** arguments, size_t dynamic_bytes, hipStream_t stream) {
    kernel & k = registered.at(handle);
    if (!k.host.entry && !load(k)) {
        return refuse(hipErrorNoBinaryForGpu);
    }
    const uint64_t threads = uint64_t(block.x) * block.y * block.z, blocks = uint64_t(grid.x) * grid.y * grid.z;
    if (!threads || !blocks || threads > k.most_threads || dynamic_bytes + (k.host.static_lds_end - k.host.static_lds) > lds_bytes) {
        return refuse(hipErrorInvalidConfiguration);
    }
    std::vector<std::vector<argument_line>> copies;
    for (const uint64_t * bytes = k.argument_bytes; *bytes; ++bytes) {
        memcpy(copies.emplace_back(*bytes / sizeof(argument_line) + 1).data(), *arguments++, *bytes);
    }
    return enqueue(stream, k.name, [=, host = k.host]() mutable {
        std::vector<void *> addresses;
        for (auto & copy : copies) {
            addresses.push_back(copy.data());
        }
        run_grid(host, grid, block, dynamic_bytes, addresses.data());
    });
}
