# Shared by the scripts here: installing what is missing, and building. Source it from bash.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(build-essential meson ninja-build pkg-config libcjson-dev zlib1g-dev libminizip-dev
    libxxhash-dev libgraphviz-dev graphviz)
TEST_PACKAGES=(libcriterion-dev libigraph-dev libdlpack-dev python3-dev python3-venv chromium git)

# Installs those of these Debian packages that are missing, with sudo unless we are root.
install_packages() {
    local missing=() package as_root=()
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian. Make sure that you have the likes of: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "Some packages are missing, and there is no sudo. As root, run:" >&2
            echo "    apt-get install ${missing[*]}" >&2
            exit 2
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# configure DIRECTORY [MESON OPTIONS]
configure() {
    local log
    [[ -e $1/build.ninja ]] || log=$(meson setup "$@") || { echo "$log" >&2; exit 1; }
}

configure_tests() {
    configure build-test -Dbuildtype=debug -Db_sanitize=address,undefined -Db_lundef=false \
        -Dtests=enabled
}

# Puts an environment with tests/requirements.txt on PATH. It holds PyTorch, several gigabytes, so
# it is kept in the user's cache and shared between checkouts. TORCH=2.11.0 picks another release.
use_python_environment() {
    local requirements venv
    requirements=$(sed "${TORCH:+s/^torch==.*/torch==$TORCH/}" tests/requirements.txt)
    venv=${XDG_CACHE_HOME:-$HOME/.cache}/graphopt/venv-$(cksum <<<"$requirements" | cut -d' ' -f1)
    if [[ ! -e $venv/ready ]]; then
        echo "Installing the Python test environment into $venv" >&2
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install -q uv
        "$venv/bin/uv" pip install -q --python "$venv" -r - <<<"$requirements"
        touch "$venv/ready"
    fi
    export PATH=$PATH:$venv/bin PYTHON=$venv/bin/python
    unset PYTHONDONTWRITEBYTECODE # or every test process would compile PyTorch's source again
}
