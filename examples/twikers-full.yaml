# TWiKers at the paper's size, for a cluster with GPUs and an HF_TOKEN that may read LLaMA-3. It has not been run.
#
#     spanwise submit --address URL --workspace s3://BUCKET/spanwise -- run examples/twikers-full.yaml --set data=s3://BUCKET/data
variables:
  data: s3://bucket/data
steps:
  glue:
    command: finetune
    tasks:
      - ${data}/glue/RTE
      - ${data}/glue/MRPC
      - ${data}/glue/STS-B
      - ${data}/glue/CoLA
      - ${data}/glue/SST-2
      - ${data}/glue/QNLI
      - ${data}/glue/QQP
      - ${data}/glue/MNLI
    model: meta-llama/Meta-Llama-3-8B
    rank: 16
    learning_rate: 1e-4
    max_length: 128
    # These are not the paper's.
    seeds: [0, 1, 2]
    epochs: 3
    kernel_learning_rate: 0.02
    gradient_checkpointing: true
  translators:
    command: style
    # The paper has 18 texts of about 200,000 tokens. A third of an Iliad has fewer, and the run says how many it took.
    texts: ${data}/translations/iliad
    strip: '\[(Footnote|Illustration)(?:[^][]|\[[^][]*\])*\]|\[\d+\]|\(\d+\)'
    model: openai-community/gpt2
    dtype: float32
    tokens: 200k
    samples: 2000
    window: 1000
    batch_size: 6
    train: full
    plain_epochs: 30
    epochs: 30
    learning_rate: 5e-5
    kernel_learning_rate: 5e-3
    # The gradient, the counts and Delta are not the paper's. docs/style.md lists what else differs.
    features: [twiker, gradient, pos, embedding, delta]
