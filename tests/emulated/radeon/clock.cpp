// The clock that a test supplies, through LD_PRELOAD. The double has none. Time passes only when it launches something:
// RADEON_CLOCK is "part of a kernel's name=milliseconds,...", and the first part that fits counts.
#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <random>
#include <sstream>

static double seconds = 0;

extern "C" double test_clock_seconds() {
    return seconds;
}

extern "C" void test_clock_pass(const char * kernel) {
    static std::minstd_rand random;
    std::istringstream      rules(getenv("RADEON_CLOCK"));
    for (std::string part, milliseconds; getline(rules, part, '=') && getline(rules, milliseconds, ',');) {
        if (strstr(kernel, part.c_str())) {
            seconds += std::stod(milliseconds) / 1e3 * std::uniform_real_distribution(0.995, 1.005)(random);
            return;
        }
    }
}

// A model's steps are timed on the host. A process that launches nothing, such as a compiler, keeps the real time.
std::chrono::steady_clock::time_point std::chrono::steady_clock::now() noexcept {
    static const auto real = reinterpret_cast<time_point (*)()>(dlsym(RTLD_NEXT, "_ZNSt6chrono3_V212steady_clock3nowEv"));
    return ::seconds > 0 ? time_point(duration(int64_t(::seconds * 1e9))) : real();
}
