// What llama.cpp links to and the tests do not reach.
#include <cstdio>
#include <cstdlib>

#define ABSENT(name) \
    extern "C" void name() { fputs("error: the double has no " #name "\n", stderr), abort(); }

ABSENT(hipDeviceCanAccessPeer)
ABSENT(hipDeviceEnablePeerAccess)
ABSENT(hipHostRegister)
ABSENT(hipHostUnregister)
ABSENT(hipLaunchCooperativeKernel)
ABSENT(hipMallocManaged)
ABSENT(hipMemAdvise)
ABSENT(hipMemcpyPeerAsync)
ABSENT(hipblasSgemmBatched)
ABSENT(hipblasSgemmStridedBatched)
ABSENT(hipblasStrsmBatched)
