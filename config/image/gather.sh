#!/usr/bin/env bash
# Gathers the image's files in a new folder. There is no base image, so the libraries are this machine's.
#   gather.sh FOLDER BINARY CA_BUNDLE
set -euo pipefail
umask 022

root=$1 binary=$2 bundle=$3

mkdir "$root"
install -m 755 "$binary" "$root/capvmss"
strip "$root/capvmss"
install -D -m 644 "$bundle" "$root/etc/ssl/certs/ca-certificates.crt"
install -m 644 "$(dirname "$0")/../../LICENSE" "$root/LICENSE"
echo "hosts: files dns" >"$root/etc/nsswitch.conf"

# copy_libraries FILE: what FILE is linked with. ldd fails on a static program, which needs nothing.
copy_libraries() {
  local library
  for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D -m 755 "$library" "$root$library"
  done
}

copy_libraries "$binary"
# Before version 2.34, glibc resolves names with modules that ldd does not show.
for libc in $(ldd "$binary" 2>/dev/null | grep -o '/[^ ]*/libc\.so\.6'); do
  for module in "${libc%/*}"/libnss_{files,dns}.so.2; do
    [ -e "$module" ] || continue
    install -m 755 "$module" "$root$module"
    copy_libraries "$module"
  done
done
