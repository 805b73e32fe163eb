"""`python -m benchmarks` runs them all, each in a process of its own. `--quick` uses toy sizes."""

import subprocess
import sys

SUITES = (
    "core",
    "every_call",
    "scale",
    "campaign",
    "many_workers",
    "tables",
    "object_store",
    "accuracy",
    "default_model",
    "fields",
    "intervals",
    "optimize",
    "reliability",
    "explore",
    "calibration",
)

failed = []
for suite in SUITES:
    print(f"\n## {suite}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{suite}", *sys.argv[1:]], check=False).returncode:
        failed.append(suite)
sys.exit(f"Missed or failed: {', '.join(failed)}" if failed else 0)
