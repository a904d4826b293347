"""Which device and backend are chosen. The cards here are lists of what their drivers report."""

import dataclasses

import pytest

from tuner.commands import doctor, every_backend, plan
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.result import LogitsCheck, Result, Speed
from tuner.core.target import Target
from tuner.session.options import Options
from tuner.support.errors import InputError, TunerError
from tuner.targets import hardware, vulkan_sdk
from tuner.targets.backends import vulkan_devices
from tuner.targets.backends.interface import Device
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.vulkan_own import OWN_COOPMAT
from tuner.targets.spaces import space as spaces

VULKAN = BACKENDS["vulkan"]
SIGNED, MIXED = (f"integerDotProduct4x8BitPacked{kind}Accelerated" for kind in ("Signed", "MixedSignedness"))
CARD = {
    **{"deviceName": "card", "deviceType": 2, "driverName": "driver", "driverInfo": "1", "deviceUUID": 32 * "a"},
    **{"maxComputeSharedMemorySize": 65536, "maxComputeWorkGroupInvocations": 1024, "subgroupSize": 64},
    **{"extensions": [], "memory": 16 << 30, "new_enough": True, SIGNED: 1, MIXED: 0},
}
RDNA2 = CARD | {"vendorID": 0x1002, "driverID": 3, "minSubgroupSize": 32, "maxSubgroupSize": 64}
RDNA2 |= {"wavefrontsPerSimd": 16, "activeComputeUnitCount": 64}
RDNA3 = RDNA2 | {MIXED: 1}
RDNA4 = RDNA3 | {"extensions": ["VK_EXT_shader_float8"]}
APU = RDNA3 | {"deviceType": 1, "deviceUUID": 32 * "b", "memory": 64 << 30}
GEFORCE = CARD | {"vendorID": 0x10DE, "driverID": 4, "subgroupSize": 32, "shaderSMCount": 128}
ARC = CARD | {"vendorID": 0x8086, "driverID": 6, "minSubgroupSize": 16, "maxSubgroupSize": 32}
SOFTWARE = CARD | {"vendorID": 0x10005, "driverID": 13, "deviceType": 4, "deviceUUID": 32 * "c"}
HIP = Device("hip", 0, "card", "gfx1201", 64, 16 << 30, 0, "", "ROCm0")
CUDA = Device("cuda", 0, "card", "sm_89", 128, 16 << 30, 0, "", "CUDA0")


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv(vulkan_devices.VISIBLE, raising=False)

    def has(*listed, own=(), rocm=False):
        monkeypatch.setattr(vulkan_devices, "_probe", lambda: ("", list(listed)))
        monkeypatch.setattr(BACKENDS["hip"], "has_its_sdk", lambda: rocm)
        for name in ("cuda", "hip"):
            monkeypatch.setattr(BACKENDS[name], "devices", lambda name=name: [d for d in own if d.backend == name])

    return has


@pytest.mark.parametrize(
    ("listed", "own", "rocm", "arch", "backend", "chosen"),
    [
        ([RDNA4], [HIP], True, None, None, "gfx1201"),
        ([RDNA4], [HIP], True, "rdna4", None, "gfx1201"),
        ([RDNA4], [HIP], True, None, "vulkan", "vulkan_rdna4"),
        ([RDNA4], [HIP], True, "9070 XT", "vulkan", "vulkan_rdna4"),
        # On Windows the display driver brings HIP's runtime, and no compiler.
        ([RDNA4], [HIP], False, None, None, "vulkan_rdna4"),
        ([RDNA4], [], False, "rdna4", None, "vulkan_rdna4"),
        ([RDNA4], [HIP], False, None, "hip", "gfx1201"),
        ([APU, RDNA2], [], False, None, None, "vulkan_rdna2"),
        ([APU], [], False, "rdna3_5", None, "vulkan_rdna3"),
        ([APU], [dataclasses.replace(HIP, arch="gfx1151", integrated=True)], True, None, None, "gfx1151"),
        ([APU, ARC], [dataclasses.replace(HIP, arch="gfx1151", integrated=True)], True, None, None, "vulkan_intel"),
        ([RDNA2 | {"wavefrontsPerSimd": 20}], [], False, None, None, "vulkan_other"),
        ([RDNA2 | {"minSubgroupSize": 64}], [], False, "vega", None, "vulkan_other"),
        ([GEFORCE, APU], [CUDA], False, None, None, "sm_89"),
        ([GEFORCE], [CUDA], False, "ada", "vulkan", "vulkan_nvidia"),
        ([SOFTWARE], [], False, None, None, "cpu"),
        ([SOFTWARE], [], False, None, "vulkan", "vulkan_software"),
        ([SOFTWARE, APU], [], False, None, "vulkan", "vulkan_rdna3"),
    ],
)
def test_the_choice(machine, listed, own, rocm, arch, backend, chosen):
    machine(*listed, own=own, rocm=rocm)
    device, space = hardware.choose(arch, None, None, backend)
    assert (device.arch, space.backend) == (chosen, device.backend)
    assert hardware.every(arch, (), None, backend) == [device]


def test_a_cards_number_still_means_its_own_backends(machine):
    machine(GEFORCE, own=[CUDA])
    assert hardware.choose(None, 0)[0] == CUDA


def test_a_card_with_two_drivers_is_listed_once_and_pinned_by_the_loaders_number(machine, monkeypatch):
    machine(SOFTWARE, RDNA3 | {"driverID": 2}, APU, RDNA3, ARC | {"deviceUUID": 32 * "d", "new_enough": False})
    assert [(d.index, *d.pin.values()) for d in VULKAN.devices()] == [(0, "2"), (1, "3")]
    assert VULKAN.selection(VULKAN.devices()[1]) == {vulkan_devices.VISIBLE: "3"}
    assert "update its driver" in VULKAN.notes()[0]
    monkeypatch.setenv(vulkan_devices.VISIBLE, "1, 0")
    assert [(d.arch, *d.pin.values()) for d in VULKAN.devices()] == [("vulkan_rdna3", "1"), ("vulkan_software", "0")]
    monkeypatch.setenv(vulkan_devices.VISIBLE, "5")
    with pytest.raises(InputError, match="numbered 0 to 4"):
        VULKAN.devices()


@pytest.mark.parametrize(
    ("arch", "backend", "said"),
    [
        (None, "vulcan", "vulkan"),
        ("cpu", "vulkan", "no space for its cards"),
        ("rdna4", "cuda", "is for --backend hip"),
        ("rdna4", "vulkan", "Use --arch vulkan_intel"),
        (None, "cuda", "no NVIDIA GPU"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(machine, arch, backend, said):
    machine(ARC)
    with pytest.raises(InputError, match=said):
        hardware.choose(arch, None, None, backend)


@pytest.mark.parametrize(
    ("target", "card"),
    [
        ("vulkan-amd_rdna3_radv_cm1-64", RDNA3),
        ("vulkan-amd_rdna2_uma_amd_cm0-64", RDNA2),
        ("vulkan-nvidia_2684_nvidia_cm2-128", GEFORCE),
        ("vulkan-intel_e20b_anv_cm1-20", ARC),
    ],
)
def test_a_target_leads_to_its_card(machine, target, card):
    machine(card, RDNA4 | {"deviceUUID": 32 * "e"})
    assert [VULKAN.may_be(Target.parse(target), device) for device in VULKAN.devices()] == [True, False]
    version = int(target.rpartition("_cm")[2][0])
    assert VULKAN.facts(Target.parse(target)) == {
        "matrices_version": version,
        "matrix_attention": card in (RDNA3, GEFORCE),
    }


def test_the_devices_limits_cut_the_space_down(machine):
    def candidates(*listed):
        machine(*listed)
        planned = plan.plan(Options(model="synth:tiny", backend="vulkan", batches="1,32"))
        return planned["family"], [problem["candidates"] for problem in planned["problems"]]

    family, wide = candidates(RDNA3)
    _, narrow = candidates(RDNA3 | {"maxComputeWorkGroupInvocations": 128, "maxComputeSharedMemorySize": 16384})
    assert family == "vulkan_rdna3" and all(0 < small <= large for small, large in zip(narrow, wide, strict=True))
    assert sum(narrow) < sum(wide) and candidates()[0] == "vulkan_generic"


@pytest.mark.parametrize(("platform", "advice"), [("linux", "libvulkan-dev"), ("win32", "LunarG's Vulkan SDK")])
def test_without_the_sdk_it_says_what_to_install(platform, advice, tmp_path, monkeypatch):
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path))
    monkeypatch.setattr(vulkan_sdk, "sys", type("System", (), {"platform": platform}))
    with pytest.raises(TunerError, match=f"has no bin/glslc.*{advice}"):
        vulkan_sdk.find()


def test_doctor_needs_the_sdk_only_where_vulkan_is_the_default(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path))
    for listed, status in ((ARC, "problem"), (SOFTWARE, "note")):
        machine(listed)
        assert {c["name"]: c["status"] for c in doctor.examine(None)["checks"]}["vulkan toolchain"] == status


def test_all_backends_are_tuned_and_the_lines_own_tests_decide(machine, tmp_path, monkeypatch):
    speeds = {"hip": {"tg16": 90, "tg@2": 500, "pp512": 4200}, "vulkan": {"tg128": 140, "tg@2": 100, "pp512": 2900}}

    def run(options):
        assert options.output == tmp_path / options.backend
        if options.backend == "cuda":
            raise TunerError("nvcc was not found.")
        tests = {t: Speed(stock=s, tuned=s, ratio=1, ci=(1, 1)) for t, s in speeds[options.backend].items()}
        nothing = {name: [] for name in ("problems", "skipped", "withdrawn", "warnings")}
        named = dict.fromkeys(("target", "device", "model"), "")
        return Result(
            **named, **nothing, stand_in=True, trials={}, logits=LogitsCheck(nmse=0, bound=1), end_to_end=tests
        )

    machine(RDNA4, own=[HIP, CUDA], rocm=True)
    monkeypatch.setattr(every_backend.running, "run", run)
    found = every_backend.run(Options(backend="all", output=tmp_path, batches="1,512")).to_json()
    assert (found["faster"], found["best"]) == ({"tg": "vulkan", "tg@2": "hip", "pp512": "hip"}, "vulkan")
    assert (list(found["runs"]), found["left_out"]) == (["hip", "vulkan"], {"cuda": "nvcc was not found."})


def test_only_radeons_are_offered_queries_in_registers_which_hang_an_nvidia_card():
    attending = {name: one.solvers.get("coopmat_attention") for name, one in spaces.installed().items()}
    offered = {name for name, own in attending.items() if own and 1 in own.parameters["hold_queries"]}
    assert offered == {"vulkan_rdna3", "vulkan_rdna4"}


@pytest.mark.parametrize(("family", "dense"), [("vulkan_rdna3", set()), ("vulkan_rdna4", {"q4_K", "q5_K"})])
def test_no_trial_is_spent_on_float16_tiles_where_a_radeon_multiplies_integers(family, dense, tree):
    def offered(*shape):
        types = "q4_0", "q5_0", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_xs"
        space = spaces.installed()[family]
        return {name for name in types if OWN_COOPMAT in space.solvers_for(Matmul(name, 512, 2048, *shape), tree)}

    assert offered("mul_mat", 512, 512) == dense and len(offered("mul_mat_id", 512, 512, 64, 4)) == 7
