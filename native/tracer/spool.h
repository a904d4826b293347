// How dispatches leave a traced process: as small files in a folder, which profiler/tracing/spool.py reads and removes.
// Each process writes its own, so a command may start any number of them, and a crash spoils nothing already written.
//
// A tracer starts by itself where TUNER_TRACE_SPOOL names that folder. A program that loads one on purpose calls
// tuner_trace_start(folder) instead, and tuner_trace_flush() whenever it has waited for the device.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <tuple>

#ifdef _WIN32
#    ifndef NOMINMAX
#        define NOMINMAX
#    endif
#    include <windows.h>
#    define TRACER_EXPORT extern "C" __declspec(dllexport)
#else
#    include <unistd.h>
#    define TRACER_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace tracer {

inline int64_t now_ns() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline long process_id() {
#ifdef _WIN32
    return long(GetCurrentProcessId());
#else
    return getpid();
#endif
}

// Empty unless this process is traced from start to end.
inline std::filesystem::path folder_from_environment() {
#ifdef _WIN32
    wchar_t folder[4096] = {};
    GetEnvironmentVariableW(L"TUNER_TRACE_SPOOL", folder, 4096);
    return folder;
#else
    const char * folder = getenv("TUNER_TRACE_SPOOL");
    return folder ? folder : "";
#endif
}

constexpr int64_t unknown = -1;

// The texts must last as long as the process does.
struct launch {
    const char * kind;
    const char * name;
    // The grid, the block, registers, shared bytes and scratch bytes.
    std::array<int64_t, 9> shape = { unknown, unknown, unknown, unknown, unknown, unknown, unknown, unknown, unknown };
    int64_t                device = 0, stream = 0;

    bool operator<(const launch & other) const {
        return std::tie(name, device, stream, shape) < std::tie(other.name, other.device, other.stream, other.shape);
    }
};

// Not for two threads at once.
class spool {
public:
    void open(const std::filesystem::path & where) {
        folder = where;
        text += "begin\n";
    }

    void add(const launch & what, int64_t start_ns, int64_t end_ns) {
        const auto [entry, is_new] = numbers.try_emplace(what, numbers.size());
        if (is_new) {
            text += std::string("launch ") + what.kind;
            for (const int64_t value : what.shape) {
                text += ' ' + std::to_string(value);
            }
            text += ' ' + std::to_string(what.device) + ' ' + std::to_string(what.stream) + ' ';
            line(what.name);
        }
        text += std::to_string(entry->second) + ' ' + std::to_string(start_ns) + ' ' + std::to_string(end_ns) + '\n';
        ++rows;
    }

    void drop(size_t count) { dropped += count; }

    void warn(const std::string & sentence) {
        if (warned.insert(sentence).second) {
            text += "warning ";
            line(sentence);
        }
    }

    void publish() {
        if (dropped) {
            text += "dropped " + std::to_string(dropped) + '\n';
        }
        if (text.empty()) {
            return;
        }
        // A process id can come again, so the name also has the time at which this process began.
        const std::string           name = std::to_string(process_id()) + '-' + std::to_string(born) + '.' + std::to_string(files++);
        const std::filesystem::path part = folder / (name + ".part");
        std::ofstream               file(part, std::ios::binary);
        file << text;
        file.close();
        std::error_code error;
        if (file) {
            std::filesystem::rename(part, folder / (name + ".spool"), error);
        }
        dropped = file && !error ? 0 : dropped + rows;
        rows    = 0;
        text.clear();
        numbers.clear();
    }

    void close() {
        text += "end\n";
        publish();
    }

private:
    void line(const std::string & words) {
        for (const char c : words) {
            text += c == '\n' ? ' ' : c;
        }
        text += '\n';
    }

    const int64_t            born = now_ns();
    std::filesystem::path    folder;
    std::string              text;
    std::map<launch, size_t> numbers;
    std::set<std::string>    warned;
    size_t                   rows = 0, dropped = 0, files = 0;
};

// Calls `collect` on a thread of its own, and `finish` once at exit; never both at once.
inline void until_exit(void (*collect)(), void (*finish)()) {
    static std::mutex & turn   = *new std::mutex;
    static const long   owner  = process_id();
    static const auto   last   = finish;
    static bool         exited = false;
    std::thread([=] {
        for (;;) {
            std::this_thread::sleep_for(std::chrono::milliseconds(250));
            std::lock_guard<std::mutex> lock(turn);
            if (exited) {
                return;
            }
            collect();
        }
    }).detach();

    void (*const at_exit)() = [] {
        // A forked child has a copy of what its parent has yet to write.
        if (process_id() == owner) {
            std::lock_guard<std::mutex> lock(turn);
            if (!exited) {
                exited = true;
                last();
            }
        }
    };
#ifdef _WIN32
    // A DLL's own exit handlers run after the driver's threads have been killed, so this joins the program's.
    for (const auto & [runtime, name] : { std::pair{ "ucrtbase.dll", "_crt_atexit" }, std::pair{ "msvcrt.dll", "atexit" } }) {
        const HMODULE module = GetModuleHandleA(runtime);
        if (void * const add = module ? reinterpret_cast<void *>(GetProcAddress(module, name)) : nullptr) {
            reinterpret_cast<int (*)(void (*)())>(add)(at_exit);
        }
    }
#else
    atexit(at_exit);
#endif
}

}  // namespace tracer
