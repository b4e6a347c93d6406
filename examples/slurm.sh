#!/usr/bin/env bash
# sbatch examples/slurm.sh FOLDER CHECKPOINT
# A job of two parts: GPU nodes that train, and CPU nodes that load. Use your site's partitions.
#SBATCH --partition=gpu --nodes=2 --ntasks-per-node=1 --gpus-per-node=8 --cpus-per-task=16
#SBATCH hetjob
#SBATCH --partition=cpu --nodes=2 --ntasks-per-node=1 --cpus-per-task=64
set -euo pipefail

gpus=${GPUS_PER_NODE:-8}
cpus=${CPUS_PER_NODE:-64}
gpu_nodes=$SLURM_JOB_NUM_NODES_HET_GROUP_0
cpu_nodes=$SLURM_JOB_NUM_NODES_HET_GROUP_1
mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_0")
head=${hosts[0]}
export RAY_ADDRESS=$head:6379 RAY_USAGE_STATS_ENABLED=0
trap 'kill $(jobs -p)' EXIT
# All nodes read it from the home folder. An older Ray has no such command, and needs no token.
ray get-auth-token --generate >/dev/null || true

# Each GPU node joins Ray, to receive batches, and offers it no CPU.
srun --het-group=0 --overlap --nodes=1 --ntasks=1 --nodelist="$head" \
  ray start --block --head --port=6379 --num-cpus=0 --include-dashboard=false &
for attempt in {1..60}; do
  ray health-check --address="$RAY_ADDRESS" && break
  ((attempt < 60)) || exit 1
  sleep 2
done
for host in "${hosts[@]:1}"; do
  srun --het-group=0 --overlap --nodes=1 --ntasks=1 --nodelist="$host" \
    ray start --block --address="$RAY_ADDRESS" --num-cpus=0 &
done
srun --het-group=1 ray start --block --address="$RAY_ADDRESS" --num-cpus="$cpus" &

srun --het-group=0 --overlap \
  torchrun --nnodes="$gpu_nodes" --nproc-per-node="$gpus" \
  --rdzv-backend=c10d --rdzv-endpoint="$head:29500" --rdzv-id="$SLURM_JOB_ID" \
  examples/ranks.py "$@" --ray-workers=$((cpu_nodes * cpus / (gpu_nodes * gpus)))
