// Runs a grid. Each thread of a workgroup is a fiber, and a wave goes on alone until it comes to a barrier.
#include "waves.h"

#include <sys/mman.h>

#include <algorithm>
#include <climits>

extern "C" {
alignas(64) char dynamic_lds[lds_bytes];

void switch_fiber(void ** from, void * to);
}

asm(R"(
    .text
    .hidden switch_fiber
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");

namespace {

// The odd size keeps the stacks' tops in different sets of the host's cache.
constexpr size_t stack_bytes = (256 << 10) + 576;
constexpr int    saved_registers = 6, at_barrier = INT_MAX - 1, ended = INT_MAX;

struct fiber {
    void *   stack;
    unsigned id[3];
    int      lane, site;
    slot *   slots;
    void (*instruction)(wave_slots);
    fiber * next;
};

// The start of the implicit arguments, from code object version 5 on.
struct {
    uint32_t blocks[3];
    uint16_t threads[3];
    char     others[238];
} implicit;

fiber    fibers[1024], scheduler, *running;
unsigned workgroup[3];
void (*entry)(void **);
void ** arguments;

void wait_at(int site) {
    fiber * const own = running;
    own->site         = site;
    running           = own->next;
    switch_fiber(&own->stack, running->stack);
}

void begin_thread() {
    entry(arguments);
    wait_at(ended);
}

// Gives whether it has come to a barrier, and not to its end.
bool run_wave(fiber * lanes, int count) {
    for (int site = at_barrier;;) {
        running = &scheduler;
        for (int lane = count - 1; lane >= 0; --lane) {
            if (lanes[lane].site == site) {
                lanes[lane].next = running, running = &lanes[lane];
            }
        }
        if (running != &scheduler) {
            switch_fiber(&scheduler.stack, running->stack);
        }
        const fiber & first = *std::min_element(lanes, lanes + count, [](auto & a, auto & b) { return a.site < b.site; });
        if ((site = first.site) >= at_barrier) {
            return site == at_barrier;
        }
        slot * slots[64] = {};
        for (int lane = 0; lane < count; ++lane) {
            slots[lane] = lanes[lane].site == site ? lanes[lane].slots : nullptr;
        }
        first.instruction(slots);
    }
}

// Workgroups take their waves in either order, so that a missing barrier shows whichever wave is the writer.
void run_workgroup(dim3 block, bool backwards) {
    static char * const stacks =
        static_cast<char *>(mmap(nullptr, 1024 * stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    const int threads = block.x * block.y * block.z, lanes = card::played().lanes, waves = (threads + lanes - 1) / lanes;
    for (int thread = 0; thread < threads; ++thread) {
        void ** const top    = reinterpret_cast<void **>(stacks + (thread + 1) * stack_bytes) - 2;
        *top                 = reinterpret_cast<void *>(begin_thread);
        fibers[thread].stack = top - saved_registers;
        fibers[thread].site  = at_barrier;
    }
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (int turn = 0; turn < waves; ++turn) {
            const int first = (backwards ? waves - 1 - turn : turn) * lanes;
            waiting |= run_wave(fibers + first, std::min(lanes, threads - first));
        }
    }
}

}  // namespace

void run_grid(const host_kernel & kernel, dim3 grid, dim3 block, size_t dynamic_bytes, void ** given) {
    entry = kernel.entry, arguments = given;
    implicit = { { grid.x, grid.y, grid.z }, { uint16_t(block.x), uint16_t(block.y), uint16_t(block.z) }, {} };
    for (unsigned thread = 0; thread < block.x * block.y * block.z; ++thread) {
        fibers[thread] = { .id   = { thread % block.x, thread / block.x % block.y, thread / block.x / block.y },
                           .lane = int(thread % card::played().lanes) };
    }
    memset(dynamic_lds, 0xff, lds_bytes);
    for (uint64_t group = 0; group < uint64_t(grid.x) * grid.y * grid.z; ++group) {
        workgroup[0] = group % grid.x, workgroup[1] = group / grid.x % grid.y, workgroup[2] = group / grid.x / grid.y;
        std::fill(kernel.static_lds, kernel.static_lds_end, char(0xff));
        memset(dynamic_lds, 0xff, dynamic_bytes);
        run_workgroup(block, group % 2);
    }
    if (std::count(dynamic_lds + dynamic_bytes, dynamic_lds + lds_bytes, char(0xff)) != ssize_t(lds_bytes - dynamic_bytes)) {
        fail("a kernel wrote past its %zu bytes of LDS", dynamic_bytes);
    }
}

void meet(slot * own, int site, void (*instruction)(wave_slots)) {
    running->slots = own, running->instruction = instruction;
    wait_at(site);
}

int own_lane() { return running->lane; }

INSTRUCTION(s_barrier) { wait_at(at_barrier); }

// gfx12's barrier is in two halves.
INSTRUCTION(s_barrier_signal) {}
INSTRUCTION(s_barrier_wait) { wait_at(at_barrier); }

INSTRUCTION(workitem_id_x) { s->set(running->id[0]); }
INSTRUCTION(workitem_id_y) { s->set(running->id[1]); }
INSTRUCTION(workitem_id_z) { s->set(running->id[2]); }
INSTRUCTION(workgroup_id_x) { s->set(workgroup[0]); }
INSTRUCTION(workgroup_id_y) { s->set(workgroup[1]); }
INSTRUCTION(workgroup_id_z) { s->set(workgroup[2]); }
INSTRUCTION(implicitarg_ptr) { s->set(&implicit); }
