# The hosts of store.sql. The words between at signs are filled in by tests/release/lab.py.
defaults:
  workdir: "@LAB@/hosts/{name}"
  python: "@PYTHON@"
  env: {ORCH_MACHINE_ID: "@ID@-{name}", PATH: "@LAB@/{name}:@LAB@/bin", SPEED_FILE: "@LAB@/{name}/speed"}

hosts:
  laptop: {local: true, usd: 900, tags: [office], notes: on the desk}
  gpu-[1-3]: {local: true, usd_per_hour: 0.5, env: {ORCH_SYSROOT: "@LAB@/sysroot"}}
  gpu-amd: {local: true, expect: {gpus: 2}, env: {ORCH_SYSROOT: "@LAB@/sysroot-amd"}}
  down: {}
  box: {rent: {provider: vast, gpu: RTX 3090}, env: {ORCH_SYSROOT: "@LAB@/sysroot"}}

workloads:
  render:
    command: sh render.sh
    files: [render.sh]
    device: gpu
    metric: {name: rate, pattern: 'rendered (\d+)', unit: frames/s, higher_is_better: true}
  parse:
    command: "test {size} -gt 0 && echo took {size}.$(($$ % 10)) s"
    params: {size: [300, bad]}
    metric: {pattern: 'took ([0-9.]+) s'}
