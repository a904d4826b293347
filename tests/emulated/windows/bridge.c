// A Windows program that stands for the tool of its own name in Debian's mingw-w64, whose tools are Linux programs.
// It has bridge.py run that tool, and passes on the output and the status.
#include <windows.h>

#include <stdio.h>
#include <stdlib.h>

typedef LONG WINAPI spawner(char * const words[], int wait);

static char * utf8(const wchar_t * text) {
    const int bytes = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *    found = malloc(bytes);
    WideCharToMultiByte(CP_UTF8, 0, text, -1, found, bytes, NULL, NULL);
    return found;
}

int wmain(int count, wchar_t ** given) {
    wchar_t self[MAX_PATH], folder[MAX_PATH], log[MAX_PATH];
    GetModuleFileNameW(NULL, self, MAX_PATH);
    GetCurrentDirectoryW(MAX_PATH, folder);
    GetTempFileNameW(L"C:\\windows\\temp", L"log", 0, log);

    char *  start[] = { PYTHON, "-ISX", "utf8", SCRIPT, utf8(self), utf8(folder), utf8(log) };
    char ** words   = calloc(ARRAYSIZE(start) + count, sizeof(char *));
    memcpy(words, start, sizeof(start));
    for (int at = 1; at < count; ++at) {
        words[ARRAYSIZE(start) + at - 1] = utf8(given[at]);
    }
    const LONG status = ((spawner *) GetProcAddress(GetModuleHandleW(L"ntdll"), "__wine_unix_spawnvp"))(words, 1);

    FILE * said = _wfopen(log, L"rb");
    for (int byte; (byte = fgetc(said)) != EOF;) {
        putchar(byte);
    }
    fclose(said);
    DeleteFileW(log);
    return status;
}
