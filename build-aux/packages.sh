# Sourced by run and .ci/run, in the top directory.

BUILD_PACKAGES="libc6-dev make pkg-config libhiredis-dev libevent-dev libev-dev libuv1-dev
    libxxhash-dev libzstd-dev libcsv-dev libjansson-dev libssl-dev check curl openssl"
# A tarball brings what these make: configure and the man pages.
[ -d man/pages ] || BUILD_PACKAGES="$BUILD_PACKAGES autoconf automake libtool python3-markdown-it"

# Holds the servers that are not installed, since Debian would start them as services.
SERVER_DIRECTORY=$PWD/build/servers
export PATH="$PATH:$SERVER_DIRECTORY"

# run_apt_get ARGUMENT...: as root.
run_apt_get() {
    as_root=
    if [ "$(id -u)" != 0 ]; then
        as_root=$(command -v sudo) || { echo "Run as root: apt-get $*" >&2 && exit 1; }
    fi
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >/dev/null
}

# Installs those of the named Debian packages that are missing. Elsewhere, configure says what is.
need_packages() {
    command -v dpkg-query >/dev/null || return 0
    missing=
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing Debian packages:$missing" >&2
    run_apt_get update
    # shellcheck disable=SC2086
    run_apt_get install --no-install-recommends $missing
}

# is_missing_on_debian PROGRAM
is_missing_on_debian() {
    command -v dpkg-query >/dev/null && ! (PATH=$PATH:/usr/sbin && command -v "$1" >/dev/null)
}

# The package redis-server holds only the service, and this link to a program of redis-tools.
need_redis_server() {
    is_missing_on_debian redis-server || return 0
    need_packages redis-tools
    mkdir -p "$SERVER_DIRECTORY"
    ln -sf /usr/bin/redis-check-rdb "$SERVER_DIRECTORY/redis-server"
}

# twemproxy, for the tests.
need_nutcracker() {
    is_missing_on_debian nutcracker || return 0
    need_packages libyaml-0-2
    echo "Unpacking Debian's nutcracker into $SERVER_DIRECTORY" >&2
    run_apt_get update
    mkdir -p "$SERVER_DIRECTORY"
    (
        cd "$SERVER_DIRECTORY" || exit
        apt-get -qq -o APT::Sandbox::User=root download nutcracker
        dpkg-deb --fsys-tarfile nutcracker_*.deb | tar -x --strip-components=3 ./usr/sbin/nutcracker
        rm nutcracker_*.deb
    )
}
