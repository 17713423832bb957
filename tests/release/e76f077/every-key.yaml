# Every key and every choice that the release's inventory takes. It is loaded, and no host is contacted.
x-common: &common {connect_timeout: 30s}

defaults:
  user: bench

hosts:
  laptop: {local: true, runtime: native, python: python3, hpl: bin/xhpl, workdir: work}
  gpu-[01-04]:
    <<: *common
    address: "{name}.invalid"
    port: 22
    user: root
    identity_file: keys/lab
    jump: admin@gate.invalid:2222
    transport: fabric
    runtime: auto
    base_image: debian:12
    delivery: auto
    wheels: wheels
    env: {MODE: fast}
    tags: [lab, cuda]
    notes: by the window
    usd: 1800
    usd_per_hour: 0.25
    expect: {gpus: 4, isa: [avx2, fma], at_least: {linpack: 500}}
  a.invalid: {transport: openssh, runtime: docker, delivery: ship, jump: [one.invalid, two.invalid]}
  b.invalid: {runtime: podman, delivery: build, tags: old, expect: {isa: avx2}, user: null}
  c.invalid: {runtime: apptainer, delivery: pull, registry: registry.invalid/orch, connect_timeout: 5}
  d.invalid: {image: registry.invalid/own:1, port: "22"}
  rented:
    rent:
      provider: vast
      gpu: RTX 3090
      gpus: 2
      cpu: EPYC
      min_ram_gb: 32
      min_reliability: 0.98
      max_usd_per_hour: 0.6
      disk_gb: 40
      image: debian:12
  borrowed: {rent: {provider: gpueater, instance: "1234"}}
  cluster:
    address: login.invalid
    slurm:
      partition: gpu
      account: lab
      nodes: 2
      nodelist: n[01-02]
      gpus: 4
      time: "01:00:00"
      options: [--exclusive]
      setup: [module load cuda]
  nodes: {address: login.invalid, slurm: {each_node: true}}

overrides:
  gpu-03: {port: 2222}
  "@lab,!gpu-04,laptop": {notes: moved}

groups:
  pair: gpu-[01-02]
  listed: [gpu-03, gpu-04]

workloads:
  parser:
    command: sh render.sh {size} {threads}
    params: {size: [300, 3000], threads: 1}
    metric: {name: time, pattern: 'took ([0-9.]+) s', unit: s, higher_is_better: false}
    timeout: 1h30m
    files: [render.sh]
    device: cpu
    setup: mkdir -p cache
    mounts: [/data]
    image: debian:12
  built: {command: ./bench, device: gpu, dockerfile: Dockerfile}
  trained: {command: python -m orch_harness train.py, device: any, requirements: [einops]}

suites:
  nightly:
    hosts: gpu-*
    workloads: {linpack: {}, bert: {precision: [fp32, bf16]}, parser: }
    schedule: "0 3 * * *"
    device: together
    label: at night
    quick: false
    trials: 5
    runtime: docker
    timeout: 10m
    max_time: 2h
    wait: 0
    cool_down: 30s
    max_cost: 5
    hosts_at_once: 20
  listed: {hosts: [laptop, pair], workloads: [linpack, parser], schedule: "@daily", device: auto, runtime: auto}
  cpu: {workloads: linpack, device: cpu, runtime: native}
  gpu: {device: gpu, runtime: podman}
  second: {device: gpu1, runtime: apptainer}
  each: {device: each}

alerts:
  webhook: ${ALERT_URL}
  email:
    to: [ops@mail.invalid]
    from: orch@mail.invalid
    server: "mail.invalid:587"
    user: orch
    password: "${SMTP_PASSWORD}"

retention: {samples_days: 90, logs_days: 30}
