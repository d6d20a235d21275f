#!/usr/bin/env bash
# Reruns every timing of docs/benchmarks.md: benchmarks/all.sh PEER_PYTHON WORK_DIRECTORY
set -euo pipefail
script_directory=$(dirname "$0")
python "$script_directory/speed.py" "$1" "$2"
python "$script_directory/training_speed.py" "$1" "$2"
for script in scale review memory crash_recovery; do
  python "$script_directory/$script.py" "$2"
done
python "$script_directory/simulated_surveys.py"
