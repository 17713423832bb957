# The built-in workloads, in the schema of an inventory's `workloads:`.
# Results are ranked together only if version and parameters are equal: raise `version` with any change
# to what a workload computes, its quick size included.

linpack:
  description: Dense double-precision solve, with HPL's operation count and residual test
  version: "1"
  command: python -m orch_harness linpack.py
  device: any
  also_cpu: true
  requirements: []
  metric: {name: throughput, unit: GFLOPS, higher_is_better: true}
  params:
    "n": auto
    engine: blas
    threads: auto
    isa: native
    seconds: auto
    nodes: 1
  accepts:
    "n": [auto, int]
    engine: [blas, hpl]
    threads: [auto, all, int]
    isa: [native, avx2, avx512]
    seconds: [auto, number]
    nodes: [int]

bert:
  description: BERT-base with a regression head, trained with AdamW
  version: "1"
  command: python -m orch_harness bert.py
  device: any
  requirements: []
  metric: {name: throughput, unit: tokens/s, higher_is_better: true}
  params:
    batch: 8
    length: 128
    precision: fp32
    threads: auto
    replicas: 1
    isa: native
    gpus: 1
    seconds: auto
    nodes: 1
  quick: {length: 32}
  accepts:
    batch: [int, max]
    length: [int]
    nodes: [int]
    precision: [fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    replicas: [int]
    isa: [native, avx2, avx512]
    gpus: [int]
    seconds: [auto, number]

gru-tagger:
  description: Part-of-speech tagger with a GRU
  version: "1"
  command: python -m orch_harness gru_tagger.py
  device: any
  requirements: []
  metric: {name: throughput, unit: tokens/s, higher_is_better: true}
  params:
    layers: [1, 2]
    hidden: 128
    batch: 32
    length: 32
    precision: fp32
    threads: auto
    replicas: 1
    isa: native
    gpus: 1
    seconds: auto
  quick: {hidden: 64, length: 16}
  accepts:
    layers: [int]
    hidden: [int]
    batch: [int, max]
    length: [int]
    precision: [fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    replicas: [int]
    isa: [native, avx2, avx512]
    gpus: [int]
    seconds: [auto, number]

lstm:
  description: Utterance tagger with an LSTM
  version: "1"
  command: python -m orch_harness lstm.py
  device: any
  requirements: []
  metric: {name: throughput, unit: utterances/s, higher_is_better: true}
  params:
    layers: 2
    hidden: 100
    batch: 32
    precision: fp32
    threads: auto
    replicas: 1
    isa: native
    gpus: 1
    seconds: auto
  accepts:
    layers: [int]
    hidden: [int]
    batch: [int, max]
    precision: [fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    replicas: [int]
    isa: [native, avx2, avx512]
    gpus: [int]
    seconds: [auto, number]

tabular:
  description: Classifier of rows with 41 features
  version: "1"
  command: python -m orch_harness tabular.py
  device: any
  requirements: []
  metric: {name: throughput, unit: rows/s, higher_is_better: true}
  params:
    model: lstm
    optimizer: adam
    batch: 1000
    precision: fp32
    threads: auto
    replicas: 1
    isa: native
    gpus: 1
    seconds: auto
  quick: {batch: 100}
  accepts:
    model: [cnn, rnn, lstm, gru]
    optimizer: [adam, sgd]
    batch: [int, max]
    precision: [fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    replicas: [int]
    isa: [native, avx2, avx512]
    gpus: [int]
    seconds: [auto, number]

transformer:
  description: The base Transformer for translation
  version: "1"
  command: python -m orch_harness transformer.py
  device: any
  requirements: []
  metric: {name: throughput, unit: tokens/s, higher_is_better: true}
  params:
    tokens: 4096
    accum: 2
    effective_tokens: auto
    batch: auto
    precision: fp32
    threads: auto
    replicas: 1
    isa: native
    gpus: 1
    seconds: auto
    nodes: 1
  quick: {tokens: 256}
  accepts:
    tokens: [int]
    accum: [int]
    effective_tokens: [auto, int]
    batch: [auto, max]
    nodes: [int]
    precision: [fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    replicas: [int]
    isa: [native, avx2, avx512]
    gpus: [int]
    seconds: [auto, number]

skipgram:
  description: Skip-gram word vectors with negative sampling
  version: "1"
  command: python -m orch_harness skipgram.py
  device: any
  requirements: []
  metric: {name: throughput, unit: pairs/s, higher_is_better: true}
  params:
    update: sparse
    batch: 1024
    precision: fp32
    threads: auto
    replicas: 1
    isa: native
    gpus: 1
    seconds: auto
  accepts:
    update: [sparse, dense-momentum]
    batch: [int, max]
    precision: [fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    replicas: [int]
    isa: [native, avx2, avx512]
    gpus: [int]
    seconds: [auto, number]

gemm:
  description: Matrix multiplication, the arithmetic ceiling
  version: "1"
  command: python -m orch_harness gemm.py
  device: any
  requirements: []
  metric: {name: throughput, unit: GFLOPS, higher_is_better: true}
  params:
    "n": auto
    precision: fp32
    threads: auto
    isa: native
    seconds: auto
  accepts:
    "n": [auto, int]
    precision: [fp64, fp32, tf32, fp16, bf16]
    threads: [auto, all, int]
    isa: [native, avx2, avx512]
    seconds: [auto, number]

stream:
  description: STREAM's triad, the memory bandwidth ceiling
  version: "1"
  command: python -m orch_harness stream.py
  device: any
  requirements: []
  metric: {name: bandwidth, unit: GB/s, higher_is_better: true}
  params:
    threads: auto
    seconds: auto
  accepts:
    threads: [auto, all, int]
    seconds: [auto, number]

allreduce:
  description: A sum across cards or nodes, the interconnect's bandwidth and latency
  version: "1"
  command: python -m orch_harness allreduce.py
  device: any
  requirements: []
  metric: {name: bus bandwidth, unit: GB/s, higher_is_better: true}
  params:
    mib: 64
    gpus: 1
    seconds: auto
    nodes: 1
  quick: {mib: 8}
  accepts:
    mib: [int]
    gpus: [int]
    seconds: [auto, number]
    nodes: [int]
