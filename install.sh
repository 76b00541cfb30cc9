#!/bin/sh
# Installs CrabTalk: built from source inside a checkout, and downloaded anywhere else.
# Nothing runs until the last line, so a copy that was cut short in a pipe does nothing.
set -eu

# `.ci/release` fills this in, in the copy that it publishes.
DEFAULT_RELEASE_URL=''
PROGRAMS='crabtalk crabtalk-telegram crabtalk-discord crabtalk-slack crabtalk-wechat crabtalk-search'

usage() {
    cat <<'END'
Usage: install.sh [--prefix DIR] [--gpu KIND] [--uninstall | --build-tools]

  --prefix DIR    Install into DIR/bin [default: ~/.local]
  --gpu KIND      cuda, vulkan or none [default: the best that this machine can use]
  --uninstall     Remove the programs; ~/.crabtalk stays
  --build-tools   Only make sure that this machine can build CrabTalk

Outside a checkout it downloads from CRABTALK_RELEASE_URL.
END
}

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null 2>&1
}

find_platform() {
    case $(uname -m) in
        x86_64 | amd64) arch=x86_64 ;;
        aarch64 | arm64) arch=aarch64 ;;
        *) fail "there is no CrabTalk for the $(uname -m) processor" ;;
    esac
    suffix='' default_prefix=$HOME/.local
    case $(uname -s) in
        Linux) target=$arch-unknown-linux-gnu ;;
        Darwin) target=$arch-apple-darwin ;;
        MINGW* | MSYS* | CYGWIN*)
            target=$arch-pc-windows-msvc suffix=.exe
            default_prefix=$(cygpath -u "$LOCALAPPDATA")/crabtalk
            ;;
        *) fail "there is no CrabTalk for $(uname -s)" ;;
    esac
}

# The kinds of GPU build that would run here, the best first. A Mac's one build has Metal.
find_gpus() {
    case $target in *-linux-*) ;; *) return ;; esac
    if has nvidia-smi && nvidia-smi -L >/dev/null 2>&1; then echo cuda; fi
    # AMD and NVIDIA. What Intel builds into a processor is often slower than the processor.
    if grep -qsE '0x1002|0x10de' /sys/class/drm/renderD*/device/vendor &&
        PATH=$PATH:/sbin ldconfig -p 2>/dev/null | grep -q libvulkan.so.1; then echo vulkan; fi
}

can_build_for() {
    case $1 in
        cuda) has nvcc || { echo "A cuda build needs nvcc, from NVIDIA's CUDA toolkit." >&2 && false; } ;;
        vulkan) has glslc || { echo "A vulkan build needs glslc and the headers, from the Vulkan SDK." >&2 && false; } ;;
    esac
}

has_libclang() {
    case $target in *-linux-*) ;; *) return 0 ;; esac
    for file in "${LIBCLANG_PATH:-/nowhere}"/libclang*.so* /usr/lib*/libclang*.so* /usr/lib/*/libclang*.so* \
        /usr/lib*/llvm*/lib*/libclang*.so*; do
        case $file in *libclang-cpp*) ;; *) [ ! -e "$file" ] || return 0 ;; esac
    done
    return 1
}

# Installs what llama.cpp needs if that takes no password, and otherwise names the command that does.
ensure_build_tools() {
    if ! has cargo && [ -x "$HOME/.cargo/bin/cargo" ]; then PATH=$HOME/.cargo/bin:$PATH; fi
    has cargo || fail "Rust is missing. Install it with:
  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y"
    if has cmake && has_libclang && { [ -n "$suffix" ] || { has c++ && has make; }; }; then return; fi

    if has apt-get; then
        command='apt-get update && apt-get install -y --no-install-recommends cmake make g++ libclang-dev'
    elif has dnf; then
        command='dnf install -y cmake make gcc-c++ clang-devel glibc-static libstdc++-static'
    elif has pacman; then
        command='pacman -S --needed --noconfirm cmake make gcc clang'
    elif has brew; then
        brew install cmake
        return
    else
        fail 'install cmake, make, a C++ compiler and libclang, then run this again'
    fi
    echo "Installing build tools: $command"
    if [ "$(id -u)" = 0 ]; then
        DEBIAN_FRONTEND=noninteractive sh -c "$command"
    elif has sudo && sudo -n true 2>/dev/null; then
        sudo sh -c "$command"
    else
        fail "build tools are missing. Install them with:
  sudo sh -c '$command'"
    fi
}

# They save 3 MB, which every start would read. An older glibc cannot apply them.
packed_relocations() {
    glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || return 0
    minor=${glibc#*.}
    if [ "$arch" = x86_64 ] && [ "${minor%%.*}" -ge 36 ]; then echo ' -C link-arg=-Wl,-z,pack-relative-relocs'; fi
}

build() {
    ensure_build_tools
    for gpu in $gpus ''; do
        if [ -n "$gpu" ] && can_build_for "$gpu"; then break; fi
    done
    [ "$gpu" = "${chosen#none}" ] || [ -z "$chosen" ] || fail "install that, or pass --gpu none"
    echo "Building CrabTalk${gpu:+ for $gpu}; the first time takes about 40 minutes on two cores."
    # Compiling for seven generations of cards takes hours.
    [ "$gpu" != cuda ] || export CMAKE_CUDA_ARCHITECTURES="${CMAKE_CUDA_ARCHITECTURES:-native}"
    static='-C target-feature=+crt-static'
    case $target$gpu in
        # A static program cannot load a driver.
        *-darwin | *cuda | *vulkan) static='' ;;
        # getrandom looks its function up with dlsym, which fails in a static program; it would then need /dev.
        *-linux-*) static="$static --cfg getrandom_backend=\"linux_getrandom\"$(packed_relocations)" ;;
    esac
    # On ARM a static program has a fixed address anyway, and relocatable code overflows its offset table.
    [ "$target$gpu" != aarch64-unknown-linux-gnu ] || static="$static -C relocation-model=static"
    built=${CARGO_TARGET_DIR:-$checkout/target}
    # With this variable set, llama.cpp silently leaves out its AVX2 code.
    unset SOURCE_DATE_EPOCH
    RUSTFLAGS="$static${RUSTFLAGS:+ $RUSTFLAGS}" cargo build --locked --release --target "$target" \
        --features "$gpu" --manifest-path "$checkout/Cargo.toml" --target-dir "$built"
    for program in $PROGRAMS; do cp "$built/$target/release/$program$suffix" "$staging/"; done
}

fetch() {
    if has curl; then
        curl -fsSL --retry 2 -o "$staging/$1" "$url/$1"
    elif has wget; then
        wget -q --tries=3 -O "$staging/$1" "$url/$1"
    else
        fail 'downloading needs curl or wget'
    fi
}

unpack() {
    echo "Downloading $url/$1"
    { fetch "$1.sha256" && fetch "$1"; } || fail "the download of $url/$1 failed; nothing was changed"
    if has sha256sum; then found=$(sha256sum <"$staging/$1"); else found=$(shasum -a 256 <"$staging/$1"); fi
    wanted=$(cat "$staging/$1.sha256")
    [ "${found%% *}" = "${wanted%% *}" ] || fail "$1 does not match its checksum; nothing was changed"
    tar -xzf "$staging/$1" -C "$staging"
}

download() {
    url=${CRABTALK_RELEASE_URL:-$DEFAULT_RELEASE_URL}
    url=${url%/}
    [ -n "$url" ] || fail 'this is no checkout: set CRABTALK_RELEASE_URL to where a release is published'
    for gpu in $gpus; do
        archive=crabtalk-$target-$gpu.tar.gz
        [ -n "$chosen" ] || fetch "$archive.sha256" 2>/dev/null || continue
        unpack "$archive"
        if [ -n "$chosen" ] || "$staging/crabtalk$suffix" --version >/dev/null 2>&1; then return; fi
        echo "The $gpu build does not run here."
    done
    unpack "crabtalk-$target.tar.gz"
}

# The staging folder lies inside the destination, so each program is replaced by one rename.
put_in_place() {
    for program in $PROGRAMS; do chmod 755 "$staging/$program$suffix"; done
    version=$("$staging/crabtalk$suffix" --version) || fail 'the new binary does not run here; nothing was changed'
    upgraded=false
    [ ! -e "$bin/crabtalk$suffix" ] || upgraded=true
    for program in $PROGRAMS; do mv -f "$staging/$program$suffix" "$bin/"; done
    echo "Installed $version in $bin"
    if $upgraded; then echo 'A daemon that is running switches to it with: crabtalk --restart'; fi
    case :$PATH: in
        *:"$bin":*) echo 'Start with: crabtalk' ;;
        *) printf '%s is not on your PATH. Add this line to your shell profile:\n  export PATH="%s:%s"\n' "$bin" "$bin" "\$PATH" ;;
    esac
}

uninstall() {
    [ -e "$bin/crabtalk$suffix" ] || fail "there is no CrabTalk in $bin: pass the --prefix that it was installed with"
    for program in $PROGRAMS; do
        case $program in crabtalk) stop=--stop ;; *) stop=stop ;; esac
        "$bin/$program$suffix" "$stop" >/dev/null 2>&1 || true
        rm -f "$bin/$program$suffix"
    done
    echo "Removed CrabTalk from $bin. Your data is still in ${CRABTALK_HOME:-$HOME/.crabtalk}."
}

main() {
    find_platform
    prefix=$default_prefix action=install chosen=''
    while [ $# -gt 0 ]; do
        case $1 in
            --prefix) [ $# -gt 1 ] || fail '--prefix needs a folder'; prefix=$2; shift ;;
            --prefix=*) prefix=${1#*=} ;;
            --gpu) [ $# -gt 1 ] || fail '--gpu needs cuda, vulkan or none'; chosen=$2; shift ;;
            --gpu=*) chosen=${1#*=} ;;
            --uninstall) action=uninstall ;;
            --build-tools) ensure_build_tools; return ;;
            -h | --help) usage; return ;;
            *) usage >&2; fail "unknown option $1" ;;
        esac
        shift
    done
    case $chosen in
        '') gpus=$(find_gpus) ;;
        cuda | vulkan | none) gpus=${chosen#none} ;;
        *) fail '--gpu needs cuda, vulkan or none' ;;
    esac
    case $prefix in /*) bin=${prefix%/}/bin ;; *) bin=$PWD/${prefix%/}/bin ;; esac
    if [ $action = uninstall ]; then uninstall; return; fi

    { mkdir -p "$bin" && staging=$(mktemp -d "$bin/.crabtalk-install.XXXXXX"); } ||
        fail "cannot write to $bin: choose another folder with --prefix"
    trap 'rm -rf "$staging"' EXIT
    trap 'exit 130' INT TERM HUP
    checkout=$(dirname -- "$0")
    if [ "${0##*/}" = install.sh ] && [ -f "$checkout/proto/crabtalk.proto" ]; then build; else download; fi
    put_in_place
}

main "$@"
