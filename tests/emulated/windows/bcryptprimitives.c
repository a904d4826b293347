// Wine 8 lacks this library, from which Rust's extension modules take their random numbers.
#include <windows.h>

BOOLEAN WINAPI SystemFunction036(void * buffer, ULONG bytes);

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE * buffer, SIZE_T bytes) {
    return SystemFunction036(buffer, (ULONG) bytes);
}
