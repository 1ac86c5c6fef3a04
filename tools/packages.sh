#!/bin/sh
# Usage: tools/packages.sh GROUP...
# Installs the Debian or Ubuntu packages that these groups lack, as root or with passwordless sudo.
# Otherwise it prints the command. It looks for programs and headers rather than asking dpkg, so a
# machine that has them from elsewhere needs nothing.
set -eu
required=
optional=

has() { command -v "$1"; }
links() { echo 'int main(void) { return 0; }' | "$@" -x c - -o "$scratch/program"; }

# Each takes package names, then a command that succeeds if they are not needed.
need() {
    packages=$1
    shift
    "$@" >/dev/null 2>&1 || required="$required $packages"
}
want() { # Tests skip, and commands refuse, what needs these.
    packages=$1
    shift
    "$@" >/dev/null 2>&1 || optional="$optional $packages"
}

need_cmocka() {
    need libcmocka-dev links cc -include stdarg.h -include stddef.h -include stdint.h \
        -include setjmp.h -include cmocka.h
}

need_libraries() {
    need libjansson-dev links cc -include jansson.h
    need libjpeg-dev links cc -include stdio.h -include jpeglib.h
    need libpng-dev links cc -include png.h
    need libwebp-dev links cc -include webp/demux.h
    need libarchive-dev links cc -include archive.h
    need zlib1g-dev links cc -include zlib.h
}

look_for() {
    case $1 in
    build)
        # CC may hold flags.
        need "gcc libc6-dev" links ${CC:-cc} -include stdio.h
        need cmake has cmake
        want libjansson-dev links ${CC:-cc} -include jansson.h
        want libjpeg-dev links ${CC:-cc} -include stdio.h -include jpeglib.h
        want libpng-dev links ${CC:-cc} -include png.h
        want libwebp-dev links ${CC:-cc} -include webp/demux.h
        want libarchive-dev links ${CC:-cc} -include archive.h
        want zlib1g-dev links ${CC:-cc} -include zlib.h
        ;;
    python)
        need "python3 python3-venv" "${PYTHON:-python3}" -c 'import ensurepip, venv'
        need python3-dev "${PYTHON:-python3}" -c \
            'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
        ;;
    test)
        need_cmocka
        need_libraries
        want "libopenmpi-dev openmpi-bin" has mpicc
        want iproute2 has ip
        want g++ has c++
        want pkgconf has pkg-config
        want clang has clang
        ;;
    lint)
        need_cmocka
        need_libraries
        need "libopenmpi-dev openmpi-bin" has mpicc
        need ocl-icd-opencl-dev links cc -include CL/cl.h -lOpenCL
        need git has git
        need clang has clang
        need clang-format has clang-format
        need clang-tidy has clang-tidy
        ;;
    fashion)
        need dataset-fashion-mnist test -d /usr/share/datasets/fashion-mnist
        ;;
    sanitizers)
        need libclang-rt-dev links clang -fsanitize=address,undefined
        want libomp-dev links clang -fopenmp -include omp.h
        ;;
    targets)
        need "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" links aarch64-linux-gnu-gcc
        need "gcc-riscv64-linux-gnu libc6-dev-riscv64-cross" links riscv64-linux-gnu-gcc
        need "gcc-arm-none-eabi libnewlib-arm-none-eabi" links arm-none-eabi-gcc -specs=rdimon.specs
        need "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf" links \
            riscv64-unknown-elf-gcc --specs=picolibc.specs -march=rv32imac -mabi=ilp32
        need "gcc-arm-linux-gnueabihf libc6-dev-armhf-cross" links arm-linux-gnueabihf-gcc
        need "clang lld wasi-libc libclang-rt-dev-wasm32" links clang --target=wasm32-wasi
        need nodejs has node
        need ocl-icd-opencl-dev links cc -include CL/cl.h -lOpenCL
        need pocl-opencl-icd ls /etc/OpenCL/vendors/pocl.icd
        need oclgrind has oclgrind
        need qemu-user has qemu-aarch64
        need qemu-system-arm has qemu-system-arm
        need qemu-system-misc has qemu-system-riscv32
        ;;
    windows)
        need gcc-mingw-w64-x86-64-win32 links x86_64-w64-mingw32-gcc
        need "wine wine64" has wine
        ;;
    *)
        echo "$0: there is no group '$1'" >&2
        exit 2
        ;;
    esac
}

apt_get() {
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" </dev/null
}

install() {
    has apt-get >/dev/null || return 1
    sudo=
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || return 1
        sudo="sudo -n"
    fi
    echo "Installing$required$optional"
    # One unreachable source fails the update, but the others may well have these packages.
    apt_get update || true
    apt_get install -y --no-install-recommends $required $optional >/dev/null
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for group; do look_for "$group"; done
if [ -z "$required$optional" ] || install; then exit 0; fi

if [ -n "$required" ]; then
    echo "Some packages are missing. On Debian or Ubuntu, run this and try again:" >&2
else
    echo "Some features or tests will be left out. To have them all on Debian or Ubuntu, run:" >&2
fi
echo "    sudo apt-get update && sudo apt-get install -y$required$optional" >&2
[ -z "$required" ]
