// Attention's rig is put together in Python.
#pragma once

#include "graph-rig.h"
