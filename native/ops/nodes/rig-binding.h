// The rig for a run of small nodes is put together in Python.
#pragma once

#include "graph-rig.h"
