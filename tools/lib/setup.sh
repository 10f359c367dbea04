# Shared by the scripts in tools/: installs what is missing, and builds. It prints to standard error
# only, so that a command's own output stays clean.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/shakedown

say() { echo "$*" >&2; }

# need_packages PACKAGE...
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian, so nothing is installed for you. The build needs the equivalents of: $*"
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing missing packages: ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "That needs root. Run as root: apt-get install ${missing[*]}"
      exit 1
    fi
    sudo=(sudo)
  fi
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >&2 </dev/null
}

need_build_packages() {
  need_packages g++ cmake ninja-build ccache protobuf-compiler libprotobuf-dev libfmt-dev \
    libboost-program-options-dev nlohmann-json3-dev libdnnl-dev libhwy-dev libxxhash-dev libgloo-dev libgtest-dev \
    libmimalloc-dev libspdlog-dev libminizip-dev zlib1g-dev patchelf
}

# is_current NAME REQUIREMENT...: whether the environment $CACHE/NAME was made from these.
is_current() { [[ $(cat "$CACHE/$1/requirements" 2>/dev/null) == "${*:2}" ]]; }

# need_wheels NAME REQUIREMENT...: a Python environment in $CACHE/NAME.
need_wheels() {
  is_current "$@" && return
  need_packages python3 python3-venv
  say "Installing ${*:2} in $CACHE/$1"
  /usr/bin/python3 -m venv --clear "$CACHE/$1"
  "$CACHE/$1/bin/pip" install --quiet "${@:2}" >&2
  echo "${*:2}" >"$CACHE/$1/requirements"
}

# need_conda NAME REQUIREMENT...: a conda-forge environment in $CACHE/NAME.
need_conda() {
  is_current "$@" && return
  if ! command -v micromamba >/dev/null; then
    say "PyTorch comes from conda-forge, so this needs micromamba on the PATH."
    exit 1
  fi
  say "Installing ${*:2} in $CACHE/$1"
  micromamba create --yes --quiet --prefix "$CACHE/$1" --override-channels -c conda-forge "${@:2}" >&2
  echo "${*:2}" >"$CACHE/$1/requirements"
}

# cuDNN's header-only frontend, which only its makers' wheel packages, and the disassembler that the
# tests read our kernels with. Where there is no CUDA toolkit this installs nothing.
need_cuda_wheels() {
  command -v nvcc >/dev/null || [[ -x ${CUDAToolkit_ROOT:-/usr/local/cuda}/bin/nvcc ]] || return 0
  need_wheels cudnn-frontend nvidia-cudnn-frontend==1.23.0 nvidia-cuda-{cuobjdump,nvdisasm}==13.2.86
  export CMAKE_INCLUDE_PATH=$(echo "$CACHE"/cudnn-frontend/lib/*/site-packages/include)
  export CMAKE_PROGRAM_PATH=$(echo "$CACHE"/cudnn-frontend/lib/*/site-packages/nvidia/cu13/bin)
}

need_paddle() { need_wheels paddle paddlepaddle==2.6.2 'numpy<2' setuptools; }
need_paddle3() { need_wheels paddle3 paddlepaddle==3.3.1 setuptools; }
# The makers' packages of the models that people deploy, for both Paddles to import. Their own
# requirements are for datasets and plots, so they are left out.
need_paddle_models() {
  need_wheels paddle-models --no-deps paddleclas==2.6.0 paddledet==2.6.0 paddleseg==2.8.0 paddleslim==2.6.0 \
    ppgan==2.1.0 ppvideo==2.3.1 pyyaml six
}
# torch.compile is slower than eager with g++ 12, so each environment brings g++ 14.
need_pytorch_mkl() { need_conda pytorch-mkl python=3.12 pytorch-cpu numpy gxx=14; }
need_pytorch_openblas() {
  need_conda pytorch-openblas python=3.12 'pytorch=*=cpu_generic*' 'libblas=*=*openblas' numpy gxx=14
}
need_transformers() {
  need_conda transformers python=3.12 'pytorch=*=cpu_generic*' 'libblas=*=*openblas' transformers=5 torchvision timm peft
}

# The frameworks that we export to, on top of the PyTorch of need_transformers. Their own lists of
# requirements would bring CUDA, so those that they need to run here are named instead.
need_frameworks() {
  local frameworks=(accelerate==1.16.0 deepspeed==0.20.4 megatron-core==0.21.0 torchtitan==0.4.0
    attn-gym==0.0.17 spmd_types==0.3.1 torch_checkpointing==0.1.1 torch_remat==0.2.2)
  local others=('datasets<4.8' einops grain==0.2.18 hjson msgpack ninja py-cpuinfo 'pyarrow<26' pydantic
    renderers==0.1.12 tensorboard)
  need_transformers
  is_current exports "${frameworks[@]}" "${others[@]}" && return
  say "Installing ${frameworks[*]} in $CACHE/exports"
  "$CACHE/transformers/bin/python" -m venv --clear --system-site-packages "$CACHE/exports"
  "$CACHE/exports/bin/pip" install --quiet "${others[@]}" >&2
  "$CACHE/exports/bin/pip" install --quiet --no-deps --no-build-isolation "${frameworks[@]}" >&2
  echo "${frameworks[*]} ${others[*]}" >"$CACHE/exports/requirements"
}

# build PRESET [TARGET...]
build() {
  local preset=$1 folder=$ROOT/build
  shift
  [[ $preset == release ]] || folder+=-$preset
  need_build_packages
  need_cuda_wheels
  mkdir -p "$folder"
  (
    # Two builds in one folder would corrupt it.
    flock 9
    cd "$ROOT"
    [[ -f $folder/build.ninja ]] || cmake --preset "$preset" --log-level=WARNING >/dev/null
    ninja -C "$folder" -j "$(nproc)" "$@" | sed -u '/^ninja: \(no work\|Entering\)/d; /Re-checking globbed/d'
  ) >&2 9>"$folder/.lock"
}
