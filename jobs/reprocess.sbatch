#!/usr/bin/env bash
# From an environment that has pottics, in a folder that all nodes share: sbatch reprocess.sbatch job.toml
#SBATCH --ntasks=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=2:00:00
#SBATCH --requeue
set -euo pipefail

export DASK_SCHEDULER_FILE="$PWD/scheduler-$SLURM_JOB_ID.json"
rm -f "$DASK_SCHEDULER_FILE"

# Whoever can connect to a Dask cluster can run code on it, so each job gets a key of its own.
keys=$(mktemp -d "$PWD/.tls-XXXXXX")
trap 'kill $(jobs -p) 2> /dev/null || true; wait; rm -rf "$keys" "$DASK_SCHEDULER_FILE"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=pottics -keyout "$keys/key" -out "$keys/cert" 2> /dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$keys/cert"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$keys/key" "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$keys/cert"
done
# Dask's HTTP servers ask for no key, and would show logs and tasks to the nodes' other users.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES="[]" DASK_DISTRIBUTED__WORKER__HTTP__ROUTES="[]"

options=(--protocol tls --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file "$DASK_SCHEDULER_FILE")
options+=(${INTERFACE:+--interface "$INTERFACE"})  # such as ib0
dask scheduler --port 0 "${options[@]}" &
srun dask worker --nthreads 1 --memory-limit "${SLURM_MEM_PER_CPU}MiB" "${options[@]}" &

pottics reprocess "$1"  # which finds the scheduler through DASK_SCHEDULER_FILE
