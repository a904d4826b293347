// The rig for a delta net's update is put together in Python.
#pragma once

#include "graph-rig.h"
