from tuner.backends.cpu import Cpu
from tuner.backends.cuda import Cuda
from tuner.backends.hip import Hip
from tuner.backends.interface import Backend

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (Cuda(), Hip(), Cpu())}
