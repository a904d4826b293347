// Stands in for the HIP runtime on a machine with the GPUs in DOUBLE_GPUS: "name,arch,multiprocessors,integrated,MiB;...".
// It picks visible devices as ROCm's does. With DOUBLE_WINDOWS it ignores their order, as the Windows one does.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct properties {
    char   name[256], identities[32];
    size_t memory;
    char   before_count[92];
    int    multiprocessors, watchdog, integrated;
    char   before_bus[184];
    int    bus;
    char   before_cache[28];
    int    cache;
    char   before_arch[540], arch[256], rest[56];
};

std::vector<std::string> split(const char * variable, char by) {
    std::istringstream       text(getenv(variable) ? getenv(variable) : "");
    std::vector<std::string> parts;
    for (std::string part; getline(text, part, by);) {
        parts.push_back(part);
    }
    return parts;
}

std::vector<properties> visible() {
    const auto gpus   = split("DOUBLE_GPUS", ';');
    auto       wanted = split("HIP_VISIBLE_DEVICES", ',');
    wanted            = wanted.empty() ? split("CUDA_VISIBLE_DEVICES", ',') : wanted;
    for (size_t i = 0, all = wanted.empty(); all && i < gpus.size(); ++i) {
        wanted.push_back(std::to_string(i));
    }
    if (getenv("DOUBLE_WINDOWS")) {
        std::sort(wanted.begin(), wanted.end());
    }
    std::vector<properties> found;
    for (const std::string & ordinal : wanted) {
        properties p = {};
        p.bus        = stoi(ordinal);
        if (size_t(p.bus) >= gpus.size()) {
            break;
        }
        if (sscanf(gpus[p.bus].c_str(), "%255[^,],%255[^,],%d,%d,%zu", p.name, p.arch, &p.multiprocessors, &p.integrated,
                   &p.memory) != 5) {
            continue;  // a GPU that the runtime does not support
        }
        p.memory <<= 20;
        p.cache = 4 << 20;
        if (const auto version = split("HSA_OVERRIDE_GFX_VERSION", '.'); version.size() == 3) {
            strcpy(p.arch, ("gfx" + version[0] + version[1] + version[2]).c_str());
        }
        found.push_back(p);
    }
    return found;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int hipGetDeviceCount(int * count) {
    if (getenv("DOUBLE_CRASH")) {
        fputs("error: the double was told to crash\n", stderr);
        _Exit(134);
    }
    *count = int(visible().size());
    return *count ? 0 : 100;
}

int hipGetDevicePropertiesR0600(properties * into, int device) {
    *into = visible().at(device);
    return 0;
}

int hipRuntimeGetVersion(int * version) {
    *version = 70152802;
    return 0;
}

const char * hipGetErrorName(int error) {
    return error == 100 ? "hipErrorNoDevice" : "hipErrorUnknown";
}
}
