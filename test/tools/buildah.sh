#!/usr/bin/env bash
# Runs conda-forge's buildah, which looks for its network helper and its policy only in the system's folders.
set -euo pipefail
packages=$(dirname "$0")/../packages
CONTAINERS_HELPER_BINARY_DIR=$(dirname "$(find "$packages" -type f -name netavark -print -quit)")
export CONTAINERS_HELPER_BINARY_DIR

args=()
for arg; do
  args+=("$arg")
  case $arg in
  build | from | push) args+=("--signature-policy=$packages/etc/containers/policy.json") ;;
  esac
done
exec "$packages/bin/buildah" "${args[@]}"
