// On Windows each module calls through its own table of imports, so the stand-ins are written into every such table:
// at once for the modules that are loaded, and for later ones when LoadLibrary returns.
#pragma once

#include "spool.h"

#include <psapi.h>

#include <cstring>
#include <vector>

#define STAND_IN_FOR(name) traced_##name
#define INTERPOSE(result, name, ...)          \
    static result traced_##name(__VA_ARGS__); \
    static const bool entered_##name = tracer::enter(#name, &traced_##name)

namespace tracer {

inline std::map<std::string, void *> & stand_ins() {
    static auto & all = *new std::map<std::string, void *>;
    return all;
}

template <typename Function> bool enter(const char * name, Function * function) {
    return stand_ins().emplace(name, reinterpret_cast<void *>(function)).second;
}

// Calls `visit` with each module and its path, and keeps the module loaded meanwhile.
template <typename Visit> void each_module(Visit visit) {
    std::vector<HMODULE> modules(4096);
    DWORD                bytes = 0;
    K32EnumProcessModules(GetCurrentProcess(), modules.data(), DWORD(modules.size() * sizeof(HMODULE)), &bytes);
    for (size_t i = 0; i < bytes / sizeof(HMODULE) && i < modules.size(); ++i) {
        HMODULE held = nullptr;
        if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, reinterpret_cast<LPCWSTR>(modules[i]), &held)) {
            wchar_t path[4096] = {};
            GetModuleFileNameW(held, path, 4095);
            visit(held, path);
            FreeLibrary(held);
        }
    }
}

inline bool is_runtime(const wchar_t * path) {
    const wchar_t * file = wcsrchr(path, L'\\');
    return file && _wcsnicmp(file, L"\\amdhip64", 9) == 0;
}

inline void * runtime_function(const char * name) {
    FARPROC function = nullptr;
    each_module([&](HMODULE module, const wchar_t * path) {
        function = !function && is_runtime(path) ? GetProcAddress(module, name) : function;
    });
    return reinterpret_cast<void *>(function);
}

inline void redirect_imports(HMODULE module) {
    static std::mutex & writing = *new std::mutex;
    char * const        base    = reinterpret_cast<char *>(module);
    const auto *        headers = reinterpret_cast<IMAGE_NT_HEADERS *>(base + reinterpret_cast<IMAGE_DOS_HEADER *>(base)->e_lfanew);
    const DWORD         table   = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
    for (auto * from = reinterpret_cast<IMAGE_IMPORT_DESCRIPTOR *>(base + table); table && from->Name; ++from) {
        auto * wanted = reinterpret_cast<IMAGE_THUNK_DATA *>(base + from->OriginalFirstThunk);
        auto * slot   = reinterpret_cast<void **>(base + from->FirstThunk);
        for (; from->OriginalFirstThunk && wanted->u1.AddressOfData; ++wanted, ++slot) {
            if (IMAGE_SNAP_BY_ORDINAL(wanted->u1.Ordinal)) {
                continue;
            }
            const auto * import   = reinterpret_cast<IMAGE_IMPORT_BY_NAME *>(base + wanted->u1.AddressOfData);
            const auto   stand_in = stand_ins().find(reinterpret_cast<const char *>(import->Name));
            if (stand_in != stand_ins().end() && *slot != stand_in->second) {
                std::lock_guard<std::mutex> lock(writing);
                // Code may share the page.
                if (DWORD before = 0; VirtualProtect(slot, sizeof(*slot), PAGE_EXECUTE_READWRITE, &before)) {
                    *slot = stand_in->second;
                    VirtualProtect(slot, sizeof(*slot), before, &before);
                }
            }
        }
    }
}

// Windows's own modules implement LoadLibrary, and this one must still reach the real thing.
inline void redirect_all() {
    const DWORD error = GetLastError();
    wchar_t     windows[MAX_PATH + 1] = {};
    HMODULE     self                  = nullptr;
    const UINT  length                = GetSystemWindowsDirectoryW(windows, MAX_PATH);
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       reinterpret_cast<LPCWSTR>(&redirect_all), &self);
    each_module([&](HMODULE module, const wchar_t * path) {
        const bool of_windows = _wcsnicmp(path, windows, length) == 0 && path[length] == L'\\';
        if (module != self && !is_runtime(path) && !of_windows) {
            redirect_imports(module);
        }
    });
    SetLastError(error);
}

inline HMODULE loaded(HMODULE module) {
    if (module) {
        redirect_all();
    }
    return module;
}

inline bool interpose() {
    enter("LoadLibraryA", +[](LPCSTR name) { return loaded(LoadLibraryA(name)); });
    enter("LoadLibraryW", +[](LPCWSTR name) { return loaded(LoadLibraryW(name)); });
    enter("LoadLibraryExA", +[](LPCSTR name, HANDLE file, DWORD flags) { return loaded(LoadLibraryExA(name, file, flags)); });
    enter("LoadLibraryExW", +[](LPCWSTR name, HANDLE file, DWORD flags) { return loaded(LoadLibraryExW(name, file, flags)); });
    redirect_all();
    return true;
}

}  // namespace tracer
