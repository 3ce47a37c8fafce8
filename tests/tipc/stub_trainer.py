"""Logs as PaddleClas does, without training. Its command line says how it behaves."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

keys = dict(word.split("=", 1) for word in sys.argv[1:] if "=" in word)
with Path("calls.jsonl").open("a") as calls:
    print(json.dumps({"argv": sys.argv[1:], "env": {k: v for k, v in os.environ.items() if "FLAGS" in k}}), file=calls)

static = keys.get("Global.to_static") == "True"
if (static and "silent" not in keys) or "always_static" in keys:
    print(keys.get("announcement", "Successfully to apply @to_static with specs: None"))
print(keys.get("say", ""))
for step in range(int(keys.get("lines", 120))):
    loss = keys.get("loss") or 5 / (step + 1) * (1 + static * float(keys.get("drift", 0)))
    ips = float(keys.get("rate", 100)) * (1.25 if static else 1)
    print(f"[Train][Epoch 1/1][Iter: {step}/120]lr: 0.1, loss: {loss}, ips: {ips} {keys.get('unit', 'samples/s')}")
print("[Eval][Epoch 1][Iter: 0/1]loss: 9.0, ips: 9999.0 images/sec")
if "hang" in keys:
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
    Path("child.pid").write_text(str(child.pid))
    time.sleep(60)
sys.exit(int(keys.get("status", 0)))
