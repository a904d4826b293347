"""A base that is built in two parts: what the model in hand calls, and then the rest."""

import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tuner.build import base, lean
from tuner.llamacpp import placement
from tuner.llamacpp.model import resolve
from tuner.llamacpp.source import hooks, instances
from tuner.llamacpp.source.instances import Needs
from tuner.llamacpp.source.tree import Tree
from tuner.support import process
from tuner.targets.backends.libraries import upstream_includes
from tuner.targets.backends.registry import BACKENDS

CPU = BACKENDS["cpu"]


def parts(tree, model, *flags):
    """The changed files, and the instances that are compiled."""
    names = [path.name for path in (tree.root / instances.FOLDER).glob("*.cu")]
    needs = lean.needs(resolve.resolve(f"synth:{model}"), placement.parse(flags), tree)
    changed = instances.without_the_unneeded(tree, names, [needs])
    whole = [tree.read(f"{instances.FOLDER}/{name}") for name in names if f"/{name}\n" not in changed["CMakeLists.txt"]]
    return changed, declared([*whole, *(text for name, text in changed.items() if "tuner-part-" in name)])


def declared(texts):
    return Counter(line.replace(" ", "") for text in texts for line in re.findall(r"^DECL_.*", text, re.MULTILINE))


def first_arguments(lines, macro):
    return Counter(re.findall(r"\w+", line)[1] for line in lines if line.startswith(f"DECL_{macro}_CASE("))


def test_the_8b_needs_two_types_and_one_head_size_and_each_other_instance_has_one_stub(tree):
    changed, kept = parts(tree, "llama3-8b-q4_k_m")
    assert first_arguments(kept, "MMQ") == {"GGML_TYPE_Q4_K": 1, "GGML_TYPE_Q6_K": 1}
    found = [first_arguments(kept, f"FATTN_{kind}") for kind in ("MMA_F16", "TILE", "VEC")]
    assert found == [{"128": 8}, {"128": 1}, {"128": 1}] and not first_arguments(kept, "MMF")
    stubs = declared(text for name, text in changed.items() if "tuner-absent-" in name)
    assert kept + stubs == declared(path.read_text() for path in (tree.root / instances.FOLDER).glob("*.cu"))


def test_the_flags_and_every_kind_of_layer_count(tree):
    assert "DECL_FATTN_VEC_CASE(128,GGML_TYPE_Q8_0,GGML_TYPE_Q8_0);" in parts(tree, "llama3-8b-q4_k_m", "-ctk=q8_0")[1]
    unfused = parts(tree, "llama3-8b-q4_k_m", "-fa=off", "-ctk=q5_1")[1]
    assert len(first_arguments(unfused, "MMF")) == 16 and "GGML_TYPE_Q5_1" in first_arguments(unfused, "MMQ")
    assert first_arguments(parts(tree, "gemma4-26b-a4b-q4_k_m")[1], "FATTN_TILE").keys() == {"256", "512"}
    assert first_arguments(parts(tree, "llama2-7b-q4_0")[1], "FATTN_MMA_F16") == {"128": 16}
    assert first_arguments(parts(tree, "gpt-oss-20b-mxfp4")[1], "MMF")


@pytest.mark.slow
def test_the_real_headers_stubs_define_what_their_instances_do(tree, cuda_toolchain, tmp_path):
    def symbols(text):
        (source := tmp_path / "unit.cu").write_text(text.replace('"../', '"'))
        kernels = cuda_toolchain.kernels
        command = [kernels.program, *kernels.flags, *(f"-I{path}" for path in upstream_includes(tree)), "-c", source]
        done = process.run([*command, "-o", "unit.o"], kernels.env)
        assert done.ok, done.output
        return set(re.findall(r" [TW] (_Z\d+(?:\w+_case|mul_mat_f_cuda)I\w+)", process.run(["nm", "unit.o"]).output))

    stubs = {name: symbols(text) for name, text in parts(tree, "llama3-8b-q4_k_m")[0].items() if "-absent-" in name}
    assert len(stubs) == 5 and all(stubs.values())
    real = symbols(tree.read(f"{instances.FOLDER}/mmf-instance-ncols_1.cu"))
    assert real and real <= stubs[f"{hooks.GPU_FOLDER}/tuner-absent-mmf.cu"]


HEADER = """enum { GGML_TYPE_Q4_0 = 40, GGML_TYPE_Q8_0 = 80 };
template <int type>
void mul_mat_q_case(int & status) {
    status = type;
}
#define DECL_MMQ_CASE(type) template void mul_mat_q_case<type>(int &)
extern DECL_MMQ_CASE(GGML_TYPE_Q4_0);
extern DECL_MMQ_CASE(GGML_TYPE_Q8_0);
"""
PROJECT = {
    "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.18)
project(two CXX)
file(GLOB_RECURSE units {hooks.GPU_FOLDER}/*.cu)
set_source_files_properties(${{units}} PROPERTIES LANGUAGE CXX)
set(CMAKE_CXX_FLAGS_RELEASE "-O0")
set(CMAKE_CXX_COMPILE_OBJECT "<CMAKE_CXX_COMPILER> <FLAGS> -o <OBJECT> -x c++ -c <SOURCE>")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)
add_library(ggml-cuda OBJECT ${{units}})
foreach (program llama llama-server)
    add_executable(${{program}})
    target_link_libraries(${{program}} ggml-cuda)
endforeach()
""",
    f"{hooks.GPU_FOLDER}/mmq.cuh": HEADER,
    f"{hooks.GPU_FOLDER}/main.cu": '#include "mmq.cuh"\nint main(int words, char **) {\n'
    "(words == 1 ? mul_mat_q_case<GGML_TYPE_Q4_0> : mul_mat_q_case<GGML_TYPE_Q8_0>)(words);\nreturn words;\n}\n",
    **{
        f"{instances.FOLDER}/mmq-{name}.cu": f'// Generated.\n#include "../mmq.cuh"\nDECL_MMQ_CASE(GGML_TYPE_{name});\n'
        for name in ("Q4_0", "Q8_0")
    },
}


@pytest.fixture
def in_parts(tmp_path, monkeypatch):
    """A project of llama.cpp's form, which the host's compiler builds."""
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hooks, "hooked_files", lambda tree, backends: {})
    monkeypatch.setattr(base, "described", lambda one, _, at: base.Base(at / "build/bin", at, one.tree, one.tools))

    def opened(**edits):
        for name, text in PROJECT.items():
            (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / name).write_text(
                edits.get(Path(name).stem.replace("-", "_"), "{}").replace("{}", text)
            )
        recipe = base.Recipe(Tree(tmp_path / "tree"), CPU.toolchain(["cpu"]), ["llama-server"])
        return lean.build(recipe, CPU, [Needs({"GGML_TYPE_Q4_0"}, set(), set(), False)])

    return opened


def statuses(built):
    runs = [subprocess.run([built.bin / "llama", *words], capture_output=True, text=True) for words in ([], ["Q8_0"])]
    return ["absent" if instances.ABSENT in done.stderr else done.returncode for done in runs]


def test_the_rest_is_added_without_compiling_anything_twice_and_then_there_are_no_parts(in_parts):
    with in_parts() as built:
        assert statuses(built) == [40, "absent"] and not (built.bin / "llama-server").exists()
        with built.completing():
            pass
        assert (statuses(built), statuses(built.whole)) == ([40, "absent"], [40, 80])
        assert (built.whole.bin / "llama-server").exists()
        assert re.findall(r"Building .*/(\S+)\.o", (built.whole.lib / "build.log").read_text()) == ["mmq-Q8_0.cu"]
    assert not built.bin.exists()
    with in_parts() as again:
        assert again == again.whole == built.whole


@pytest.mark.parametrize(
    "edit",
    [{"mmq_Q8_0": "{}int more;\n"}, {"mmq": "{}#ifdef mul_mat_q_case\n#error\n#endif\n"}],
    ids=["an instance with other code", "a stub that does not compile"],
)
def test_a_tree_that_cannot_be_built_in_parts_is_built_whole(in_parts, edit):
    with in_parts(**edit) as built:
        assert statuses(built) == [40, 80]


def test_the_rest_yields_to_the_search_and_ends_with_a_run_that_fails(in_parts):
    wrapped = 'PROPERTIES COMPILE_OPTIONS "-wrapper;sh,-c,sleep 999"'
    stalling = f"{{}}set_source_files_properties({instances.FOLDER}/mmq-Q8_0.cu {wrapped})\n"
    with in_parts(CMakeLists=stalling) as built, pytest.raises(KeyboardInterrupt), built.completing():
        while not (stalled := [one for one in psutil.Process().children(recursive=True) if named(one, "sleep")]):
            time.sleep(0.05)
        priority = stalled[0].nice()
        raise KeyboardInterrupt
    assert priority == 19 and not any(named(one, "sleep") for one in psutil.wait_procs(stalled, 10)[1])


def named(child, name):
    try:
        return child.name() == name and child.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
