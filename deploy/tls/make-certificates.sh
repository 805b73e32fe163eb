#!/usr/bin/env bash
# Makes ca.pem, cert.pem and key.pem in a new folder, for a cluster's scheduler, workers and clients alike.
# Whoever holds key.pem can run code on the cluster. Usage: make-certificates.sh FOLDER
set -euo pipefail
umask 077
mkdir "${1:?Name a new folder.}"
cd "$1"
new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365)

openssl req -x509 "${new_key[@]}" -subj "/CN=distridge authority" -keyout ca-key.pem -out ca.pem \
    -addext "keyUsage=critical,keyCertSign"
openssl req -x509 "${new_key[@]}" -subj "/CN=distridge" -CA ca.pem -CAkey ca-key.pem -keyout key.pem -out cert.pem \
    -addext "basicConstraints=critical,CA:FALSE"
# With the authority's key gone, no other certificate can be signed.
rm ca-key.pem
