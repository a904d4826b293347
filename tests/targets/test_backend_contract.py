"""What `Backend` promises, of every registered backend. Only making a kernel needs its toolchain."""

import inspect
import pickle

import pytest
import samples
import yaml

from tuner.build import generated
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import Backend, TargetKernels
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.vulkan_own import OwnShader
from tuner.targets.spaces import space as spaces


@pytest.fixture(params=BACKENDS)
def backend(request):
    assert BACKENDS[request.param].name == request.param
    return BACKENDS[request.param]


def architectures(backend):
    found = {
        arch: space
        for space in spaces.installed().values()
        if space.backend == backend.name
        for arch in space.architectures
    }
    assert found, f"No search space is for {backend.name}."
    return found


def test_it_has_all_that_the_interface_declares(backend):
    assert isinstance(backend, Backend) and backend.solvers
    assert [name for name in inspect.get_annotations(Backend) if not hasattr(backend, name)] == []
    assert backend.costs.trial + backend.costs.trial_on_one_core > 0


def test_its_hook_is_placed_and_its_stock_sources_exist(backend, tree):
    files = hooks.hooked_files(tree, [backend.name])
    assert backend.hook.read_text("utf-8") in files.values()
    anchored = yaml.safe_load(backend.hook.with_name("anchors.yaml").read_bytes())
    assert anchored and all(files[name] != tree.read(name) for name in anchored)
    assert (tree.root / backend.stock_sources[0]).is_file()


def test_its_targets_can_be_stored_and_lead_back_to_their_space(backend):
    for arch, space in architectures(backend).items():
        target = Target(backend.name, arch, 2)
        assert (Target.parse(str(target)), backend.arch_of(target)) == (target, arch)
        assert spaces.select(arch)[0].backend == space.backend


def test_its_devices_are_numbered_and_could_be_their_own_target(backend):
    devices = backend.devices()
    assert [(device.backend, device.index) for device in devices] == [(backend.name, n) for n in range(len(devices))]
    assert devices or not backend.last_resort
    assert pickle.loads(pickle.dumps(devices)) == devices
    for device in devices:
        assert backend.may_be(Target(backend.name, device.arch, device.compute_units), device)
        assert not backend.may_be(Target(backend.name, device.arch, 100_000), device)


def test_its_timer_reaches_the_worker_and_outruns_the_cache(backend):
    timer = pickle.loads(pickle.dumps(backend.timer))
    assert timer == backend.timer and timer.settling_steps >= 0
    assert timer.bandwidth_bytes(256 << 20) > 256 << 20
    assert all(timer.calls_per_pass(cold, size, size) >= 1 for cold in (1, 500) for size in (1 << 10, 1 << 40))


def test_a_record_of_each_of_its_solvers_becomes_sources_in_the_tree(backend, tree):
    arch, space = list(architectures(backend).items())[-1]
    kernels = {}
    for solver in (solver for solver in backend.solvers if solver.name in space.solvers):
        served = samples.problems(tree, lambda problem, solver=solver: solver.serves(problem, tree))
        grids = ((problem, space.legal(solver, problem, tree, arch, 2)) for problem in served if problem not in kernels)
        problem, grid = next((problem, grid) for problem, grid in grids if len(grid))
        kernel = solver.kernel(problem, grid.config(grid.codes[0]))
        # A shader of our own needs glslc. .ci/vulkan has that, and builds their tables.
        if not isinstance(solver, OwnShader):
            kernels[problem] = kernel
    part = TargetKernels(Target(backend.name, arch, 2), space.architectures[arch].warp_size, kernels)
    own = backend.table_files(tree, [part], "")
    assert all(kernel.name in "".join(own.values()) for kernel in kernels.values())
    assert own.items() <= generated.files(tree, [part]).items()
    assert not any((tree.root / name).exists() for name in own)


def test_a_kernel_becomes_something_that_the_worker_can_be_sent(backend, tree, tmp_path):
    arch = spaces.select(next(iter(architectures(backend))))[1][0]
    try:
        compiler = backend.toolchain([arch]).kernels
    except TunerError as error:
        pytest.skip(str(error))
    maker, kernel = backend.kernel_maker(tree, compiler, backend.warp_size(arch)), backend.read_kernel
    made = maker.make([kernel], artifact := tmp_path / f"kernel{maker.suffix}")
    assert made.finished.ok and artifact.is_file() and list(made.resources) == [kernel], made.finished.output
    loadable = pickle.loads(pickle.dumps(maker.loadable(kernel, artifact)))
    assert (loadable.name, loadable.further_checks) == (kernel.name, False)
