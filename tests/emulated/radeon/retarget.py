"""A script that the double runs at a kernel's first launch. It prints the path of a library that runs it on the host.

The kernel's LLVM IR is optimised for its gfx target, and then loses what only that target knows. Each AMD intrinsic
becomes a call of the double's function of that name, with a slot of memory for the result and for each operand.
"""

import hashlib
import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SLOT_BYTES = 64
_TYPE = r"<\d+ x \w+>|[\w.]+"
_FLAGS_ON_ONE_SIDE = {"-MD": 0, "-MT": 1, "-MF": 1, "-o": 1}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def compile_device_side(note, arch, bitcode):
    """From what host-only.sh has left in the object."""
    _, folder, *words = note.splitlines()
    command, rest = [], iter(words)
    for word in rest:
        if word in _FLAGS_ON_ONE_SIDE:
            list(itertools.islice(rest, _FLAGS_ON_ONE_SIDE[word]))
        elif not word.startswith("--offload-arch"):
            command.append(re.sub(r"(?<=WAVEFRONT_SIZE=)\d+", "64" if arch.startswith("gfx9") else "32", word))
    unoptimised = ["-Xclang", "-disable-llvm-passes", "-Xclang", "-fembed-bitcode=off", "-emit-llvm"]
    run(*command, "-w", f"--offload-arch={arch}", "--offload-device-only", *unoptimised, "-o", bitcode, cwd=folder)


def bitcode_of(code, arch, home, scratch):
    if not (bitcode := home / "module.bc").exists():
        if code.startswith(b"command"):
            compile_device_side(code.decode(), arch, scratch / "module.bc")
        else:
            (scratch / "code").write_bytes(code)
            run("llvm-objcopy-22", f"--dump-section=.llvmbc={scratch / 'module.bc'}", scratch / "code", "/dev/null")
        (scratch / "module.bc").replace(bitcode)
    return bitcode


def parameters(text):
    return [part.strip() for part in re.findall(r"(?:[^,(]|\([^)]*\))+", text)]


def shim(declaration):
    result, name, listed = declaration.groups()
    kinds = [re.match(_TYPE, parameter)[0] for parameter in parameters(listed)]
    named = ["i32 %site", *(f"{kind} %a{i}" for i, kind in enumerate(kinds, 1))]
    lines = [f"define internal {result} @shim.{name}({', '.join(named)}) alwaysinline {{"]
    lines.append(f"%s0 = alloca [{SLOT_BYTES * len(named)} x i8], align {SLOT_BYTES}")
    for i, kind in enumerate(kinds, 1):
        lines += [f"%s{i} = getelementptr i8, ptr %s0, i64 {SLOT_BYTES * i}", f"store {kind} %a{i}, ptr %s{i}"]
    function = f"@amdgcn_{name.replace('.', '_')}"
    lines.append(f"call void {function}(ptr %s0, i32 %site)")
    lines += ["ret void"] if result == "void" else [f"%r = load {result}, ptr %s0", f"ret {result} %r"]
    return "\n".join([*lines, "}", f"declare void {function}(ptr, i32)"])


def entry(kernel, listed, most_threads):
    """What kernels.cpp looks for in the library."""
    loads, passed, sizes = [], [], []
    for i, parameter in enumerate(parameters(listed)):
        loads += [f"%q{i} = getelementptr ptr, ptr %all, i64 {i}", f"%p{i} = load ptr, ptr %q{i}"]
        if whole := re.search(r"byref\((.+?)\) ", parameter):
            kind = whole[1]
            passed.append(f"ptr %p{i}")
        else:
            kind = re.match(_TYPE, parameter)[0]
            loads.append(f"%v{i} = load {kind}, ptr %p{i}, align 1")
            passed.append(f"{kind} %v{i}")
        sizes.append(f"i64 ptrtoint (ptr getelementptr ({kind}, ptr null, i64 1) to i64)")
    return "\n".join(
        [
            *("define void @entry(ptr %all) {", *loads, f"call void @{kernel}({', '.join(passed)})", "ret void", "}"),
            f"@argument_bytes = constant [{len(sizes) + 1} x i64] [{', '.join([*sizes, 'i64 0'])}]",
            f"@most_threads = constant i32 {most_threads}",
            "@__start_lds = extern_weak global i8\n@__stop_lds = extern_weak global i8",
            "@static_lds = constant [2 x ptr] [ptr @__start_lds, ptr @__stop_lds]",
        ]
    )


def for_host(text, kernel):
    group = re.search(rf"^define .*@{kernel}\(.*\) .*(#\d+)", text, re.M)[1]
    most_threads = re.search(rf'^attributes {group} .*"amdgpu-flat-work-group-size"="\d+,(\d+)"', text, re.M)[1]
    for name in re.findall(r"^(@\S+) = external .*addrspace\(3\) global", text, re.M):
        text = re.sub(rf"^{re.escape(name)} = .*", "", text, flags=re.M)
        text = re.sub(rf"{re.escape(name)}(?![\w.])", "@dynamic_lds", text)
    sites = itertools.count()
    for pattern, replacement in [
        (
            r"^(target |attributes |\$|@llvm\.(compiler\.)?used|@llvm\.embedded|@llvm\.cmdline|!llvm\.module\.flags).*",
            "",
        ),
        (r"^(@\S+ = .*addrspace\(3\) global .*?)(, comdat)?(, align \d+)$", r'\1, section "lds"\3'),
        (r",? addrspace\(\d+\)| #\d+|,? comdat(\(\S+\))?| amdgpu_kernel| syncscope\(\S+\)| inreg", ""),
        (r"\baddrspacecast\b", "bitcast"),
        (r"^\s*(tail )?call void @llvm\.(lifetime|experimental\.noalias).*|^declare .*@llvm\.lifetime.*", ""),
        (r"@llvm\.mem(cpy|move|set)(\.p\d)+", lambda call: re.sub(r"\.p\d", ".p0", call[0])),
        (r"\btail call\b", "call"),
        (
            r'call (contract )?float asm sideeffect "v_dot2_f32_f16 \$0, \$1, \$2, \$0", "=v,v,v,0"\(',
            "call float @dot2_f32_f16(",
        ),
        (rf"^declare .*?({_TYPE}) @llvm\.amdgcn\.([\w.]+)\((.*)\).*", shim),
        (
            r"@llvm\.amdgcn\.([\w.]+)\((\)?)",
            lambda call: f"@shim.{call[1]}(i32 {next(sites)}{call[2] or ', '}",
        ),
    ]:
        text = re.sub(pattern, replacement, text, flags=re.M)
    declared = dict.fromkeys(re.findall(r"^declare .*@llvm\.mem.*", text, re.M))
    text = re.sub(r"^declare .*@llvm\.mem.*", "", text, flags=re.M)
    declared = {re.search(r"@[\w.]+", line)[0]: line for line in declared}.values()
    listed = re.search(rf"^define .*@{kernel}\((.*)\)", text, re.M)[1]
    text = re.sub(r"byref\((.+?)\) ", "", text)
    return "\n".join([text, *declared, _PRELUDE, entry(kernel, listed, most_threads), ""])


_PRELUDE = """
@dynamic_lds = external global [0 x i8]
define internal float @dot2_f32_f16(i32 %a, i32 %b, float %c) {
  %ah = bitcast i32 %a to <2 x half>
  %bh = bitcast i32 %b to <2 x half>
  %af = fpext <2 x half> %ah to <2 x float>
  %bf = fpext <2 x half> %bh to <2 x float>
  %products = fmul <2 x float> %af, %bf
  %sum = call float @llvm.vector.reduce.fadd.v2f32(float %c, <2 x float> %products)
  ret float %sum
}"""


def library(rocm, cache, arch, kernel, code):
    home = cache / hashlib.sha256(arch.encode() + code).hexdigest()[:24]
    home.mkdir(parents=True, exist_ok=True)
    made = home / f"{hashlib.sha256(kernel.encode() + Path(__file__).read_bytes()).hexdigest()[:24]}.so"
    if made.exists():
        return made
    with tempfile.TemporaryDirectory(dir=home) as folder:
        scratch = Path(folder)
        alone = ["-passes=internalize,globaldce,default<O3>", f"-internalize-public-api-list={kernel}"]
        optimised = run("opt-22", f"-mcpu={arch}", *alone, "-S", bitcode_of(code, arch, home, scratch))
        (scratch / "host.ll").write_text(for_host(optimised, kernel))
        # Code generation alone: the host's optimiser does not know that lanes meet.
        host = ["-mtriple=x86_64-linux-gnu", "-mattr=+avx2,+fma,+f16c", "-relocation-model=pic", "-filetype=obj"]
        run("llc-22", "-O1", *host, scratch / "host.ll", "-o", scratch / "host.o")
        builtins = next(rocm.glob("lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.builtins-x86_64.a"))
        run("ld.lld-22", "-shared", "-Bsymbolic", scratch / "host.o", builtins, "-o", scratch / "host.so")
        (scratch / "host.so").replace(made)
    return made


if __name__ == "__main__":
    rocm, cache, arch, kernel, file = sys.argv[1:]
    print(library(Path(rocm), Path(cache), arch, kernel, Path(file).read_bytes()), end="")
