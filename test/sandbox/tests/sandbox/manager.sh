#!/bin/sh
# A stand-in for the provider's manager: it logs how it was started, and answers /readyz with a file.
set -eu
echo "args: $*"
env
for argument; do
  case $argument in
  --health-addr=*) port=${argument##*:} ;;
  --fail) exit 3 ;;
  esac
done
pages=$(dirname "$KUBECONFIG")/stand-in
mkdir -p "$pages"
touch "$pages/readyz"
exec "$(dirname "$KUBECONFIG")/bin/kubectl" proxy --port="$port" --api-prefix=/unused/ --www="$pages" --www-prefix=/
