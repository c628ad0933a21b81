# shellcheck shell=bash
# Functions that install what the scripts need. Sourced, not run.

# Tools that only the tests and the benchmark use live outside the checkout, so that clones share them.
tools=${LEVERET_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/leveret}
# shellcheck disable=SC2034 # the scripts that source this use it
npm_packages=(vue@3.5.26 vue-router@4.6.4)

# need COMMAND:PACKAGE...: installs the Debian package of each command or file that is missing, or says what to install.
need() {
  local pair missing=() as_root=()
  for pair in "$@"; do
    [ -e "${pair%%:*}" ] && [[ $pair == /* ]] && continue
    PATH=$PATH:/usr/sbin:/usr/local/sbin command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]:-apt-get}" >/dev/null; then
    echo "Please install these, then run this again: ${missing[*]}" >&2
    echo "Those are Debian's names. With Homebrew, the services are: brew install rabbitmq redis" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
  echo "Debian also starts the servers that it installs. Leveret runs its own, so you may systemctl disable --now those." >&2
}

need_basics() {
  if ! command -v cargo >/dev/null; then
    echo "Please install Rust 1.93 or later from https://rustup.rs, then run this again." >&2
    exit 1
  fi
  need rabbitmq-server:rabbitmq-server redis-server:redis-server cc:build-essential python3:python3
}

# need_python NAME REQUIREMENTS: a virtual environment in $tools/NAME, made again when the requirements change.
need_python() {
  local venv=$tools/$1
  cmp -s "$2" "$venv/requirements.txt" && return 0
  python3 -c 'import ensurepip' 2>/dev/null || need python3-venv:python3-venv
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --requirement "$2" >&2
  cp "$2" "$venv/requirements.txt"
}

# need_npm NAME PACKAGE...: packages from npm in $tools/NAME/node_modules.
need_npm() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/packages.txt" 2>/dev/null)" != "$*" ] || return 0
  need npm:npm
  mkdir -p "$prefix"
  npm install --silent --ignore-scripts --no-audit --no-fund --legacy-peer-deps --prefix "$prefix" "$@" >&2
  echo "$*" >"$prefix/packages.txt"
}

# need_conda NAME PACKAGE...: programs from conda-forge in $tools/NAME. Fails where there is no micromamba.
need_conda() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/packages.txt" 2>/dev/null)" != "$*" ] || return 0
  command -v micromamba >/dev/null || return 1
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 || return 1
  echo "$*" >"$prefix/packages.txt"
}

# Debian's package would also start a Prometheus server, so only this one program is taken from it.
need_promtool() {
  { command -v promtool || [ -x "$tools/debian/usr/bin/promtool" ]; } >/dev/null && return 0
  command -v apt-get >/dev/null || return 1
  mkdir -p "$tools/debian"
  (
    cd "$tools/debian" || exit 1
    [ "$(id -u)" -ne 0 ] || apt-get update -qq
    { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } &&
      dpkg-deb --extract ./*.deb . && rm ./*.deb
  ) >&2
}
