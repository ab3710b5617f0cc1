#!/usr/bin/env bash
# Installs the libraries that Switchyard needs on Debian or Ubuntu, and builds it in build/.
# The compiler and CMake must be there already, since those of most releases are too old.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$root/build
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}
packages=(ninja-build pkg-config git libeigen3-dev libxtensor-dev catch2 libbenchmark-dev
  nlohmann-json3-dev libminizip-dev zlib1g-dev libsentencepiece-dev libutf8proc-dev libpcre2-dev libcsv-dev
  libcli11-dev libfmt-dev libopenmpi-dev openmpi-bin python3)

usage() {
  cat <<'END'
Usage:
  cmake/setup.sh                       install what is missing
  cmake/setup.sh install [packages]    the same, with further packages
  cmake/setup.sh run [arguments]       install, build the command, and run `switchyard capacity [arguments]`
  cmake/setup.sh test [CMake options]  install, build everything, and run the tests

Building needs GCC 16 and CMake 4.4, or newer ones, which this does not install. CXX names the compiler.
END
}

is_installed() { [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ ^installed ]]; }

# The name that a package has on this release.
local_name() {
  local other
  case $1 in
    libxtensor-dev) other=xtensor-dev ;;
    catch2) other=libcatch2-dev ;;
    pkg-config) other=pkgconf ;;
    *) other=$1 ;;
  esac
  if is_installed "$1"; then
    echo "$1"
  elif is_installed "$other" || [[ -z $(apt-cache madison "$1") && -n $(apt-cache madison "$other") ]]; then
    echo "$other"
  else
    echo "$1"
  fi
}

missing_among() {
  local package
  for package in "$@"; do
    package=$(local_name "$package")
    is_installed "$package" || echo "$package"
  done
}

install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Install your system's equivalents of: $*"
    return
  fi
  local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 --quiet --yes)
  mapfile -t missing < <(missing_among "$@")
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. As root, run: apt-get update && apt-get install ${missing[*]}"
      exit 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing ${missing[*]}"
  "${apt[@]}" install --no-install-recommends "${missing[@]}" 2>/dev/null && return
  # The package lists are absent or stale. One unreachable source need not stop the install.
  "${apt[@]}" update || true
  mapfile -t missing < <(missing_among "$@")
  "${apt[@]}" install --no-install-recommends "${missing[@]}"
}

is_older() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) != "$2" ]]; }

require_tools() {
  local compiler version problems=()
  read -ra compiler <<<"${CXX:-c++}"
  # Clang poses as an old GCC.
  version=$("${compiler[@]}" -E -P -x c++ - <<<'__clang__ __GNUC__' 2>/dev/null | xargs) || true
  if [[ -z $version ]]; then
    problems+=("Switchyard needs GCC 16 or newer, and ${compiler[*]} does not run.")
  elif [[ $version == __clang__* ]] && is_older "${version#* }" 16; then
    problems+=("Switchyard needs GCC 16 or newer, and ${compiler[*]} is GCC ${version#* }.")
  fi
  version=$(cmake --version 2>/dev/null | sed -n 's/^cmake version //p') || true
  if is_older "${version:-0}" 4.4; then
    problems+=("Switchyard needs CMake 4.4 or newer, and ${version:+cmake is }${version:-there is no cmake}.")
  fi
  ((${#problems[@]} > 0)) || return 0
  printf '%s\n' "${problems[@]}" \
    "If your system has none so new, conda-forge does: its packages are gxx and cmake." \
    "Put them first on the PATH, or name the compiler in CXX." >&2
  exit 1
}

configure() {
  local cache=$build/CMakeCache.txt
  # CMake refuses a cache that was made before the checkout was moved or copied.
  if [[ -f $cache && ! $(sed -n 's/^CMAKE_CACHEFILE_DIR:INTERNAL=//p' "$cache") -ef $build ]]; then
    rm -rf "$cache" "$build/CMakeFiles"
  fi
  if [[ ! -f $cache ]] && command -v ninja >/dev/null; then set -- -G Ninja "$@"; fi
  cmake -S "$root" -B "$build" -DSWITCHYARD_BUILD_EXAMPLES=ON "$@"
}

action=${1:-install}
shift || true
case $action in
  install)
    install_packages "${packages[@]}" "$@" >&2
    require_tools
    ;;
  run)
    require_tools
    {
      install_packages "${packages[@]}"
      configure
      cmake --build "$build" --parallel "$jobs" --target switchyard_cli
    } >&2
    exec "$build/bin/switchyard" capacity "$@"
    ;;
  test)
    require_tools
    install_packages "${packages[@]}" >&2
    configure -DSWITCHYARD_BUILD_TESTS=ON -DSWITCHYARD_BUILD_BENCHMARKS=ON "$@"
    cmake --build "$build" --parallel "$jobs"
    exec ctest --test-dir "$build" --parallel "$jobs" --output-on-failure --no-tests=error --label-exclude download
    ;;
  -h | --help)
    usage
    ;;
  *)
    usage >&2
    exit 2
    ;;
esac
