// Windows's LD_PRELOAD: `launcher LIBRARY COMMAND...` loads the library into the command before the command's own code runs.
#include <windows.h>

#include <cstdio>
#include <string>

namespace {

// Takes the first word off a command line. A path can hold no quote.
std::wstring take_word(const wchar_t *& line) {
    std::wstring word;
    for (bool quoted = false; *line && (quoted || *line != L' '); ++line) {
        quoted ^= *line == L'"';
        word.append(*line != L'"', *line);
    }
    while (*line == L' ') {
        ++line;
    }
    return word;
}

int fail(const char * what, HANDLE child) {
    fprintf(stderr, "error: the launcher could not %s (Windows error %lu)\n", what, GetLastError());
    TerminateProcess(child, 1);
    return 1;
}

}  // namespace

int main() {
    const wchar_t * line = GetCommandLineW();
    take_word(line);
    const std::wstring library = take_word(line);
    std::wstring       command = line;

    STARTUPINFOW        start = {};
    PROCESS_INFORMATION child = {};
    GetStartupInfoW(&start);
    if (!CreateProcessW(nullptr, command.data(), nullptr, nullptr, TRUE, CREATE_SUSPENDED, nullptr, nullptr, &start, &child)) {
        return fail("start the command", nullptr);
    }
    // The main thread makes this call once its imports are loaded. kernel32 is at one address in every process.
    const size_t bytes  = (library.size() + 1) * sizeof(wchar_t);
    void * const remote = VirtualAllocEx(child.hProcess, nullptr, bytes, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
    void * const load   = reinterpret_cast<void *>(GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "LoadLibraryW"));
    if (!remote || !WriteProcessMemory(child.hProcess, remote, library.c_str(), bytes, nullptr) ||
        !QueueUserAPC(reinterpret_cast<PAPCFUNC>(load), child.hThread, reinterpret_cast<ULONG_PTR>(remote))) {
        return fail("load the tracer into the command", child.hProcess);
    }
    // Ctrl-C is the command's to handle.
    SetConsoleCtrlHandler(nullptr, TRUE);
    ResumeThread(child.hThread);
    WaitForSingleObject(child.hProcess, INFINITE);
    DWORD status = 1;
    GetExitCodeProcess(child.hProcess, &status);
    return int(status);
}
