# TWiKers on two CPU cores: kernels against plain LoRA, and the styles of the Iliad's translators.
#
#     spanwise run examples/twikers-laptop.yaml --set data=FOLDER
#
# docs/measurements.md says what the folder holds.
variables:
  data: data
  encoder: sentence-transformers/all-MiniLM-L6-v2
  model: distilbert/distilgpt2
  examples: 1200
  tokens: 4096
steps:
  glue:
    command: finetune
    tasks:
      - ${data}/glue/RTE
      - ${data}/glue/SST-2
    model: ${encoder}
    max_examples: ${examples}
  translators:
    command: style
    texts: ${data}/translations/iliad
    model: ${model}
    features: [gradient, pos, embedding, delta]
    parts: 2
    tokens: ${tokens}
