# A compiler launcher. In place of device code, the object gets the folder and the command that would compile it.
set -euo pipefail
words=("$@")
for i in "${!words[@]}"; do
    [ "${words[i]}" != -o ] || object=${words[i + 1]}
done
# The time makes it differ whenever the file is compiled again. The double's cache goes by it.
{ printf '%s\n' "command of $(date +%s%N)" "$PWD" "$@"; printf '\0'; } >"$object.command"
"$@" -O0 -w -Xclang -fembed-bitcode=off --offload-host-only -Xclang -fcuda-include-gpubinary -Xclang "$object.command"
# So the library loads without the files that were left out. A call to one of them jumps to address 0.
llvm-objcopy-22 --wildcard --weaken-symbol='_Z*ggml_*' --weaken-symbol='_Z*mul_mat_f_cuda*' "$object"
