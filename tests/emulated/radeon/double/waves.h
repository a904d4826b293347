// What an instruction sees of the lanes that run it.
#pragma once

#include "double.h"

#include <cstring>

// Slot 0 is for an instruction's result, and its operands follow. The size is retarget.py's.
struct slot {
    alignas(64) char bytes[64];

    template <typename T> T get(int index = 0) const {
        T value;
        memcpy(&value, bytes + index * sizeof(T), sizeof(T));
        return value;
    }

    template <typename T> void set(T value, int index = 0) { memcpy(bytes + index * sizeof(T), &value, sizeof(T)); }
};

#define INSTRUCTION(name) extern "C" void amdgcn_##name([[maybe_unused]] slot * s, [[maybe_unused]] int site)

// By lane. Those that do not take part are null.
using wave_slots = slot * const (&)[64];

// Waits until each lane of the wave waits somewhere or has ended. Those at the earliest site then run `instruction` as one.
void meet(slot * own, int site, void (*instruction)(wave_slots));

int own_lane();
